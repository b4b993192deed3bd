use std::env;
use std::fmt::Debug;
use std::path::{Path, PathBuf};

use agentwatch::instance::*;

use crate::support::*;

traits! {
    Instance => [Auto + Clone + Debug]
}

fn places(instance: &Instance) -> [PathBuf; 4] {
    [instance.run_dir(), instance.state_dir(), instance.socket(), instance.host_policy()]
}

#[test]
fn a_home_holds_everything() {
    let instance = Instance::at("/h");
    assert_eq!(instance.home(), Some(Path::new("/h")));
    assert_eq!(
        places(&instance),
        ["/h", "/h", "/h/agentwatch.sock", "/h/policy.toml"].map(Path::new)
    );
}

#[test]
fn the_environment_names_the_home_or_else_the_system() {
    alone(|s| {
        assert_eq!(HOME_VARIABLE, "AGENTWATCH_HOME");
        assert_eq!(Instance::from_env().home(), s.instance.home());
        // SAFETY: the process has one thread.
        unsafe { env::remove_var(HOME_VARIABLE) };
        assert_eq!(Instance::from_env().home(), None);
        let system = [
            "/run/agentwatch",
            "/var/lib/agentwatch",
            "/run/agentwatch/agentwatch.sock",
            "/etc/agentwatch/policy.toml",
        ];
        assert_eq!(places(&Instance::from_env()), system.map(Path::new));
    });
}
