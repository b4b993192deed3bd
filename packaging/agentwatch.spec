# Packages the files that `cargo xtask dist` has laid out in the directory `tree`.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: agentwatch
Version: @VERSION@
Release: 1
Summary: Watches and fences the file changes of coding agents
License: (MIT OR Apache-2.0) AND (MIT OR GPL-2.0-only)
AutoReqProv: no
Recommends: git

%description
agentwatch records from the kernel every file change that a coding agent
makes, ties it to the tool call behind it, and refuses or reports the ones
that policy forbids. It needs Linux 6.1 or later with BTF and cgroup v2.

%install
cp -RT '%{tree}' '%{buildroot}'

%post
if [ "$1" = 1 ]; then
  systemctl --no-reload enable agentwatch.service || true
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  if [ "$1" = 1 ]; then verb=restart; else verb=try-restart; fi
  systemctl $verb agentwatch.service ||
    echo "agentwatch did not start: see 'journalctl -u agentwatch' and 'agentwatch doctor'" >&2
fi

%preun
if [ "$1" = 0 ]; then
  /usr/libexec/agentwatch/retire
  systemctl --no-reload disable agentwatch.service || true
fi

%postun
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
fi

%files
%dir /etc/agentwatch
%dir /etc/agentwatch/policy.d
%config(noreplace) /etc/agentwatch/policy.toml
/usr/bin/agentwatch
/usr/lib/systemd/system/agentwatch.*
/usr/libexec/agentwatch
/usr/share/bash-completion/completions/*
/usr/share/doc/agentwatch
/usr/share/fish/*/*
/usr/share/man/man1/*
/usr/share/zsh/site-functions/*
