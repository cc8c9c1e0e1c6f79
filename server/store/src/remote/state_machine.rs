//! Starts executions of a Step Functions state machine.

use std::str::FromStr;

use aws_sdk_sfn::Client;
use aws_sdk_sfn::operation::start_execution::StartExecutionError::ExecutionAlreadyExists;

use super::aws;
use crate::error::{Result, StoreError, with_causes};

#[derive(Clone, Debug)]
pub struct StateMachine {
    arn: String,
}

impl StateMachine {
    /// Whether an execution of this name is now running. A repeated call starts none, and gives false once the
    /// first has ended.
    pub async fn start(&self, name: &str, input: &serde_json::Value) -> Result<bool> {
        let request = Client::new(aws::config().await).start_execution().state_machine_arn(&self.arn);
        match request.name(name).input(input.to_string()).send().await {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.as_service_error(), Some(ExecutionAlreadyExists(_))) => Ok(false),
            Err(error) => {
                Err(StoreError::Execution { machine: self.arn.clone(), problem: with_causes(error) })
            }
        }
    }
}

impl FromStr for StateMachine {
    type Err = &'static str;

    fn from_str(arn: &str) -> Result<Self, Self::Err> {
        let is_machine = arn.starts_with("arn:") && arn.contains(":stateMachine:");
        is_machine
            .then(|| Self { arn: arn.into() })
            .ok_or("write arn:aws:states:REGION:ACCOUNT:stateMachine:NAME")
    }
}
