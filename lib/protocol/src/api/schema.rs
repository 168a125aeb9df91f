//! OpenAPI schemas for the types that are written as text.

use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

macro_rules! text_schema {
    ($type:ty, $pattern:literal) => {
        impl PartialSchema for $type {
            fn schema() -> RefOr<Schema> {
                ObjectBuilder::new().schema_type(Type::String).pattern(Some($pattern)).into()
            }
        }

        impl ToSchema for $type {}
    };
}

text_schema!(crate::Digest, "^[0-9a-f]{64}$");
text_schema!(crate::SiteName, "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$");
text_schema!(super::DeployId, "^[0-9a-f]{12}$");
