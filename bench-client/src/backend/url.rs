//! Where an engine answers.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use serde::Deserialize;

/// An HTTP URL that a path such as `/v1/completions` is appended to.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct BaseUrl(Url);

impl BaseUrl {
    pub const DEFAULT_HOST: &str = "127.0.0.1";
    pub const DEFAULT_PORT: u16 = 8080;

    pub fn local(port: u16) -> Self {
        Self(format!("http://{}:{port}", Self::DEFAULT_HOST).parse().expect("a port makes a valid URL"))
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.0.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    /// The region in a Function URL, `<id>.lambda-url.<region>.on.aws`.
    pub fn lambda_region(&self) -> Option<&str> {
        self.0.host_str()?.split_once(".lambda-url.")?.1.strip_suffix(".on.aws")
    }
}

impl Default for BaseUrl {
    fn default() -> Self {
        Self::local(Self::DEFAULT_PORT)
    }
}

impl FromStr for BaseUrl {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.context("expected a URL such as http://127.0.0.1:8080")?;
        ensure!(url.query().or(url.fragment()).is_none(), "a base URL has no query or fragment");
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "results record the URL: send credentials with --header"
        );
        Ok(Self(url))
    }
}

impl TryFrom<String> for BaseUrl {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for BaseUrl {
    /// OpenAI clients take a URL that ends in `/v1`, so people paste those.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let path = self.0.path().trim_end_matches('/');
        write!(f, "{}{}", self.0.origin().ascii_serialization(), path.strip_suffix("/v1").unwrap_or(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_url_names_its_region_and_needs_no_version() {
        let url: BaseUrl = "https://abc.lambda-url.eu-west-1.on.aws/v1/".parse().unwrap();
        assert_eq!(url.to_string(), "https://abc.lambda-url.eu-west-1.on.aws");
        assert_eq!((url.lambda_region(), url.is_loopback()), (Some("eu-west-1"), false));
        assert_eq!(BaseUrl::default().to_string(), "http://127.0.0.1:8080");
    }
}
