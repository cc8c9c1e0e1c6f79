//! Where the server listens, whom it lets in, and how long they may stay.

use std::time::Duration;

use axum::http::{HeaderValue, Uri};
use clap::Args;
use hex::FromHex;
use sha2::{Digest, Sha256};

type KeyDigest = [u8; 32];

#[derive(Args)]
pub struct HttpOptions {
    /// The address to listen on
    #[arg(long, env = "TEALIGHT_HOST", default_value = "127.0.0.1", help_heading = "Server")]
    pub host: String,
    /// The port to listen on; 0 takes a free one
    #[arg(long, env = "TEALIGHT_PORT", default_value_t = 8080, help_heading = "Server")]
    pub port: u16,
    /// Require this key, as `Authorization: Bearer KEY` or `x-api-key`, on all but /health and the chat page
    #[arg(long, env = "TEALIGHT_API_KEY", value_name = "KEY", help_heading = "Server")]
    #[arg(value_parser = api_key, hide_env_values = true)]
    api_key: Option<KeyDigest>,
    /// Further keys, as SHA-256 digests in hex, separated by commas: `printf %s KEY | sha256sum`
    #[arg(long, env = "TEALIGHT_API_KEY_SHA256", value_name = "HEX", help_heading = "Server")]
    #[arg(value_parser = key_digest, value_delimiter = ',', hide_env_values = true)]
    api_key_sha256: Vec<KeyDigest>,
    /// Origins whose pages may call the API, separated by commas, or * for any [default: none]
    #[arg(long, env = "TEALIGHT_CORS_ORIGINS", value_name = "ORIGINS", help_heading = "Server")]
    #[arg(value_parser = origin, value_delimiter = ',')]
    pub cors_origins: Vec<HeaderValue>,

    /// How long a request may take; its answer then ends with finish_reason "length"
    #[arg(long, env = "TEALIGHT_REQUEST_TIMEOUT", value_name = "SECONDS", help_heading = "Limits")]
    #[arg(default_value = "600", value_parser = seconds)]
    pub request_timeout: Duration,
    /// How long a client may take to send headers or a body, stay idle, or leave a reply unread
    #[arg(long, env = "TEALIGHT_CLIENT_TIMEOUT", value_name = "SECONDS", help_heading = "Limits")]
    #[arg(default_value = "30", value_parser = seconds)]
    pub client_timeout: Duration,
    /// Most open connections; further ones get 429
    #[arg(long, env = "TEALIGHT_MAX_CONNECTIONS", value_name = "N", help_heading = "Limits")]
    #[arg(default_value = "1024", value_parser = clap::value_parser!(u16).range(1..))]
    pub max_connections: u16,
}

impl HttpOptions {
    /// Empty if anyone may call.
    pub(super) fn keys(&self) -> impl Iterator<Item = &KeyDigest> {
        self.api_key.iter().chain(&self.api_key_sha256)
    }
}

/// A key read from a file often ends in a newline, which no header can carry.
fn api_key(text: &str) -> Result<KeyDigest, &'static str> {
    unless_empty(Sha256::digest(text.trim()).into())
}

/// `sha256sum` writes a dash after it.
fn key_digest(text: &str) -> Result<KeyDigest, &'static str> {
    let digest = KeyDigest::from_hex(text.trim().trim_end_matches([' ', '-']));
    unless_empty(digest.map_err(|_| "write 64 hex digits for each key")?)
}

fn unless_empty(key: KeyDigest) -> Result<KeyDigest, &'static str> {
    if key == Sha256::digest("")[..] {
        return Err("an empty key would protect nothing; give a key, or leave the option out");
    }
    Ok(key)
}

/// Browsers send an origin in lower case with no closing slash, and it is compared byte for byte.
fn origin(text: &str) -> Result<HeaderValue, &'static str> {
    const HINT: &str = "write a scheme and a host, such as https://app.example.com, or *";
    let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_origin = origin.parse::<Uri>().is_ok_and(|uri| uri.scheme().is_some() && uri.path() == "/");
    if is_origin || origin == "*" { origin.parse().map_err(|_| HINT) } else { Err(HINT) }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse::<f64>() {
        Ok(seconds) if (0.001..=1e6).contains(&seconds) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("give a number of seconds from 0.001 to 1000000"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn origins_are_read_as_browsers_send_them() {
        assert_eq!(origin(" https://App.example.com/").unwrap(), "https://app.example.com");
        assert_eq!(origin("*").unwrap(), "*");
        assert!(origin("app.example.com").is_err());
        assert!(origin("https://app.example.com/chat").is_err());
    }
}
