//! A summary as one page. It has no script and loads nothing; closed `<details>` keep it light.

mod markup;
mod page;
mod tree;

pub(crate) use page::HtmlPage;
