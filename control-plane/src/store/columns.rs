//! What the two types of column that we use, `BIGINT` and `TEXT`, can stand for.

use std::{fmt::Display, str::FromStr};

use serde::de::DeserializeOwned;
use sqlx::{
    Any, Decode, Type,
    any::{AnyTypeInfo, AnyValueRef},
    error::BoxDynError,
};
use tindra_protocol::{
    Digest, SiteName,
    api::{Canary, DeployId, ServerlessFunction, SiteSettings},
    fleet::NodeView,
};

/// Declares a type that is read from a column of the type `$stored`.
macro_rules! column {
    ($(#[$doc:meta])* $name:ident $(<$t:ident: $bound:path>)? ($inner:ty), |$value:ident: $stored:ty| $read:expr) => {
        $(#[$doc])*
        pub(crate) struct $name $(<$t>)? (pub(crate) $inner);

        impl $(<$t>)? Type<Any> for $name $(<$t>)? {
            fn type_info() -> AnyTypeInfo {
                <$stored as Type<Any>>::type_info()
            }

            fn compatible(found: &AnyTypeInfo) -> bool {
                <$stored as Type<Any>>::compatible(found)
            }
        }

        impl<'r $(, $t: $bound)?> Decode<'r, Any> for $name $(<$t>)? {
            fn decode(value: AnyValueRef<'r>) -> Result<Self, BoxDynError> {
                let $value = <$stored as Decode<Any>>::decode(value)?;
                Ok(Self($read))
            }
        }
    };
}

pub(crate) trait Parse: FromStr<Err: Display> {}

impl<T: FromStr<Err: Display>> Parse for T {}

column!(Int(u64), |number: i64| number.try_into()?);
column!(Flag(bool), |number: i64| number != 0);
column!(Text<T: Parse>(T), |text: String| text.parse::<T>().map_err(|error| error.to_string())?);
column!(JsonText<T: DeserializeOwned>(T), |text: String| serde_json::from_str(&text)?);
column! {
    /// No column holds NULL. The empty text stands for it.
    OrEmpty<T: Parse>(Option<T>), |text: String| text.parse().ok().filter(|_| !text.is_empty())
}

/// For `#[sqlx(try_from = "...")]`, by which a row's field has the inner type.
macro_rules! unwraps {
    ($($column:ty => $inner:ty),+ $(,)?) => {$(
        impl From<$column> for $inner {
            fn from(column: $column) -> Self {
                column.0
            }
        }
    )+};
}

unwraps! {
    Int => u64,
    Flag => bool,
    Text<Digest> => Digest,
    Text<DeployId> => DeployId,
    Text<SiteName> => SiteName,
    OrEmpty<Digest> => Option<Digest>,
    OrEmpty<String> => Option<String>,
    JsonText<Option<Canary>> => Option<Canary>,
    JsonText<NodeView> => NodeView,
    JsonText<SiteSettings> => SiteSettings,
    JsonText<Vec<ServerlessFunction>> => Vec<ServerlessFunction>,
    JsonText<Vec<String>> => Vec<String>,
}
