//! What a failed request to S3 means.

use std::time::Duration;

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};

use crate::error::{StoreError, with_causes};
use crate::remote::patience::Setback;

pub trait S3Error: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static {}
impl<E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static> S3Error for E {}

/// `action` is the permission that the request needs.
pub fn setback(error: SdkError<impl S3Error>, file: String, action: &str) -> Setback {
    let status = error.raw_response().map(|response| response.status().as_u16());
    let code = error.code().unwrap_or_default().to_owned();
    let answer = format!("S3 answered {} {code}", status.unwrap_or_default()).trim_end().to_owned();
    let missing = |remedy: &str| StoreError::Missing { file: file.clone(), remedy: remedy.into() }.into();
    let denied = |remedy: &str| StoreError::Denied { file: file.clone(), remedy: remedy.into() }.into();
    let failed = |problem: &str| StoreError::Transfer { file: file.clone(), problem: problem.into() }.into();
    match (code.as_str(), status) {
        ("SlowDown" | "Throttling" | "ThrottlingException" | "RequestLimitExceeded", _)
        | (_, Some(429 | 503)) => {
            let seconds =
                error.raw_response().and_then(|reply| reply.headers().get("retry-after")?.parse().ok());
            Setback::Throttled { answer, asked_wait: seconds.map(Duration::from_secs) }
        }
        ("InternalError" | "RequestTimeout" | "ConditionalRequestConflict", _)
        | (_, Some(408 | 500 | 502 | 504)) => Setback::Unavailable(answer),
        ("NoSuchBucket", _) => missing("the bucket does not exist; check its name"),
        (_, Some(404)) => missing("check the prefix, or upload the model with `tealight push`"),
        ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken", _) => {
            denied(&format!("S3 rejected the credentials ({code}); check or renew them"))
        }
        (_, Some(401 | 403)) => denied(&format!(
            "grant {action} on it to this role or user, and check the prefix: \
             without s3:ListBucket, S3 says the same of a missing object"
        )),
        ("PermanentRedirect" | "AuthorizationHeaderMalformed", _) => {
            failed("the bucket is in another region; set AWS_REGION to the bucket's")
        }
        ("InvalidRange", _) => failed("the object is empty or cut short; upload it again"),
        _ if broke_off(&error) => Setback::Broken(with_causes(error)),
        _ => failed(&format!("{}; check the AWS credentials, region and endpoint", with_causes(error))),
    }
}

/// The SDK counts credentials that cannot be found as a failure to dispatch too.
fn broke_off(error: &SdkError<impl S3Error>) -> bool {
    match error {
        SdkError::DispatchFailure(failure) => {
            failure.is_io() || failure.is_timeout() || failure.as_other().is_some()
        }
        error => matches!(error, SdkError::TimeoutError(_) | SdkError::ResponseError(_)),
    }
}
