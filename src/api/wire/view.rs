//! Declares views, which are the API's own copies of stored types. A stored struct can therefore change without changing
//! the API's JSON. Ids, enums of plain words and small values such as token counts are shared.

use super::Page;

/// Declares structs, each with a `From` for the type that is named after `from`. A field is converted with `into`, or
/// with the function that is named after `=`.
macro_rules! views {
    ($(
        $(#[$attribute:meta])*
        pub struct $name:ident from $source:path {
            $($(#[$field_attribute:meta])* pub $field:ident: $type:ty $(= $convert:ident)?,)+
        }
    )+) => {$(
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$attribute])*
        pub struct $name {
            $($(#[$field_attribute])* pub $field: $type,)+
        }

        impl_from!($source => $name { $($field $(= $convert)?,)+ });
    )+};
}

/// Declares views that also convert back, so that the CLI can describe them with the domain's own methods.
macro_rules! reversible_views {
    ($(
        $(#[$attribute:meta])*
        pub struct $name:ident from $source:path {
            $($(#[$field_attribute:meta])* pub $field:ident: $type:ty $(= $convert:ident)?,)+
        }
    )+) => {$(
        views! {
            $(#[$attribute])*
            pub struct $name from $source { $($(#[$field_attribute])* pub $field: $type $(= $convert)?,)+ }
        }

        impl_from!($name => $source { $($field $(= $convert)?,)+ });
    )+};
}

/// Implements `From` between two structs, field by field.
macro_rules! impl_from {
    (@field $value:expr) => { $value.into() };
    (@field $value:expr, $convert:ident) => { $crate::api::wire::view::$convert($value) };
    ($source:ty => $target:ty { $($field:ident $(= $convert:ident)?,)+ }) => {
        impl From<$source> for $target {
            fn from(source: $source) -> Self {
                Self { $($field: impl_from!(@field source.$field $(, $convert)?),)+ }
            }
        }
    };
}

pub fn each<Source: Into<Target>, Target>(items: Vec<Source>) -> Vec<Target> {
    items.into_iter().map(Into::into).collect()
}

pub fn optional<Source: Into<Target>, Target>(value: Option<Source>) -> Option<Target> {
    value.map(Into::into)
}

pub fn boxed<Source: Into<Target>, Target>(value: Option<Box<Source>>) -> Option<Box<Target>> {
    value.map(|value| Box::new((*value).into()))
}

pub fn page<Source: Into<Target>, Target>(Page { items, next }: Page<Source>) -> Page<Target> {
    Page { items: each(items), next }
}
