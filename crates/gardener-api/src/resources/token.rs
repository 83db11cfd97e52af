//! The marks on an access secret, which asks the resource manager for a ServiceAccount token.

/// The label that says what a secret is for.
pub const PURPOSE_LABEL: &str = "resources.gardener.cloud/purpose";
/// The value of [`PURPOSE_LABEL`] on an access secret.
pub const PURPOSE: &str = "token-requestor";
/// The label that selects the resource manager.
pub const CLASS_LABEL: &str = "resources.gardener.cloud/class";
/// The value of [`CLASS_LABEL`] for a shoot's resource manager.
pub const CLASS_SHOOT: &str = "shoot";

/// The annotation that names the ServiceAccount.
pub const NAME_ANNOTATION: &str = "serviceaccount.resources.gardener.cloud/name";
/// The annotation that names the ServiceAccount's namespace.
pub const NAMESPACE_ANNOTATION: &str = "serviceaccount.resources.gardener.cloud/namespace";
/// The annotation that sets a token's lifetime, as a Go duration.
pub const EXPIRATION_ANNOTATION: &str =
    "serviceaccount.resources.gardener.cloud/token-expiration-duration";
/// The annotation in which the resource manager notes when it will renew the token.
pub const RENEW_ANNOTATION: &str = "serviceaccount.resources.gardener.cloud/token-renew-timestamp";
/// The annotation that names the secret in the target cluster that receives the token.
pub const TARGET_NAME_ANNOTATION: &str =
    "token-requestor.resources.gardener.cloud/target-secret-name";
/// The annotation that names that secret's namespace.
pub const TARGET_NAMESPACE_ANNOTATION: &str =
    "token-requestor.resources.gardener.cloud/target-secret-namespace";

/// The data key that holds the token.
pub const DATA_KEY: &str = "token";
