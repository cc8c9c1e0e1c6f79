//! What the clients of AWS's services share.

use aws_config::SdkConfig;
use aws_config::meta::region::RegionProviderChain;
use tokio::sync::OnceCell;

/// Takes credentials, region and endpoint from wherever the AWS CLI would.
pub async fn config() -> &'static SdkConfig {
    static CONFIG: OnceCell<SdkConfig> = OnceCell::const_new();
    let region = || RegionProviderChain::default_provider().or_else("us-east-1");
    CONFIG.get_or_init(|| aws_config::from_env().region(region()).load()).await
}
