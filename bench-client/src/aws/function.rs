//! Forces cold starts of a Lambda function by changing one environment variable.
//!
//! An update replaces all of a function's variables, its API key too. So every change reads the
//! current ones, alters one, and writes them back on condition that the function is still as read.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use reqwest::{RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Architecture, Sandbox, Signer};
use crate::text;

/// SeBS's name for the variable.
const VARIABLE: &str = "ForceColdStart";
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const UPDATE_TIMEOUT: Duration = Duration::from_secs(300);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Function {
    name: String,
    url: Url,
    http: reqwest::Client,
    signer: Signer,
    /// The variable's value before our first change; `None` while there is nothing to restore.
    original: Option<Option<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Configuration {
    #[serde(default)]
    environment: Environment,
    revision_id: Option<String>,
    state: Option<String>,
    last_update_status: Option<String>,
    last_update_status_reason: Option<String>,
    memory_size: Option<u32>,
    #[serde(default)]
    architectures: Vec<Architecture>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Environment {
    #[serde(default)]
    variables: BTreeMap<String, String>,
    error: Option<Value>,
}

impl Function {
    /// `name` is a name or an ARN. The region is the ARN's, else the one given, else the configured one.
    pub async fn new(name: &str, region: Option<&str>) -> Result<Self> {
        let arn_region = name.strip_prefix("arn:").and_then(|rest| rest.split(':').nth(2));
        let qualified = name.rsplit("function:").next().is_some_and(|rest| rest.contains(':'));
        ensure!(
            !qualified,
            "{name} is a version or an alias, whose variables are fixed; use the function's own name and URL"
        );
        let signer = Signer::new(arn_region.or(region)).await?;
        let url = configuration_url(name, &signer)?;
        let http = reqwest::Client::builder().timeout(REQUEST_TIMEOUT).build()?;
        Ok(Self { name: name.to_owned(), url, http, signer, original: None })
    }

    pub async fn sandbox(&self) -> Result<Option<Sandbox>> {
        let configuration = self.settled(Instant::now() + UPDATE_TIMEOUT).await?;
        let architecture = configuration.architectures.first().copied().unwrap_or_default();
        Ok(configuration.memory_size.map(|memory_mb| Sandbox { memory_mb, architecture }))
    }

    /// Returns once the next request is sure to need a new sandbox.
    pub async fn force_cold_start(&mut self) -> Result<()> {
        self.set_variable(Some(format!("{:016x}", rand::random::<u64>()))).await
    }

    /// Puts the variable back, also after a change that was abandoned half way.
    pub async fn restore(&mut self) -> Result<()> {
        let Some(original) = self.original.clone() else { return Ok(()) };
        text::note(format_args!("Restoring the environment of {}.", self.name));
        let restored = self.set_variable(original).await;
        restored.with_context(|| {
            format!("{} may still have our {VARIABLE}; its other variables are intact", self.name)
        })?;
        self.original = None;
        Ok(())
    }

    async fn set_variable(&mut self, value: Option<String>) -> Result<()> {
        let deadline = Instant::now() + UPDATE_TIMEOUT;
        loop {
            let Configuration { environment, revision_id, .. } = self.settled(deadline).await?;
            if let Some(error) = environment.error {
                bail!("cannot read the variables of {}, and an update would erase them: {error}", self.name);
            }
            let mut variables = environment.variables;
            let previous = variables.remove(VARIABLE);
            self.original.get_or_insert(previous);
            variables.extend(value.clone().map(|value| (VARIABLE.to_owned(), value)));
            let update = json!({"Environment": {"Variables": variables}, "RevisionId": revision_id});
            if self.call(self.http.put(self.url.clone()).json(&update)).await?.is_some() {
                break;
            }
            self.pause(deadline).await?;
        }
        let updated = self.settled(deadline).await?;
        let reason = updated.last_update_status_reason.unwrap_or_default();
        ensure!(
            updated.last_update_status.as_deref() != Some("Failed"),
            "updating {} failed: {reason}",
            self.name
        );
        Ok(())
    }

    /// The configuration, once no update is under way.
    async fn settled(&self, deadline: Instant) -> Result<Configuration> {
        loop {
            if let Some(configuration) = self.call(self.http.get(self.url.clone())).await?
                && configuration.last_update_status.as_deref() != Some("InProgress")
                && configuration.state.as_deref() != Some("Pending")
            {
                return Ok(configuration);
            }
            self.pause(deadline).await?;
        }
    }

    async fn pause(&self, deadline: Instant) -> Result<()> {
        ensure!(Instant::now() < deadline, "{} is still busy after {UPDATE_TIMEOUT:?}", self.name);
        tokio::time::sleep(POLL_INTERVAL).await;
        Ok(())
    }

    /// `None` means try again: the function is busy or has changed, or Lambda is throttling us.
    async fn call(&self, request: RequestBuilder) -> Result<Option<Configuration>> {
        let mut request = request.build()?;
        self.signer.sign(&mut request).await?;
        let response = self.http.execute(request).await.context("cannot reach the Lambda API")?;
        match response.status() {
            status if status.is_success() => Ok(Some(response.json().await?)),
            status if status.is_server_error() => Ok(None),
            StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED | StatusCode::TOO_MANY_REQUESTS => {
                Ok(None)
            }
            status => bail!("Lambda answered {status} for {}: {}", self.name, response.text().await?),
        }
    }
}

fn configuration_url(name: &str, signer: &Signer) -> Result<Url> {
    let endpoint = std::env::var("AWS_ENDPOINT_URL_LAMBDA")
        .ok()
        .or(signer.config.endpoint_url().map(str::to_owned))
        .unwrap_or_else(|| format!("https://lambda.{}.amazonaws.com", signer.region));
    let bad_endpoint = || format!("bad Lambda endpoint {endpoint}");
    let mut url = Url::parse(&endpoint).with_context(bad_endpoint)?;
    let path = ["2015-03-31", "functions", name, "configuration"];
    url.path_segments_mut().ok().with_context(bad_endpoint)?.pop_if_empty().extend(path);
    Ok(url)
}
