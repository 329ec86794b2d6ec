//! Declares enums whose variants have the same string form in the config, the flags, the API and the store.

/// The trait that `string_enum!` implements for every enum that it declares.
pub trait StringEnum: Copy + 'static {
    const ALL: &[Self];

    /// Returns a short label for people to read, such as `timed out` for `timed_out`.
    fn spaced(self) -> String
    where
        Self: ToString,
    {
        self.to_string().replace('_', " ")
    }
}

macro_rules! string_enum {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)+
        }

        impl $crate::domain::base::StringEnum for $name {
            const ALL: &[Self] = &[$(Self::$variant),+];
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::domain::base::text::unknown_name_message("choice", text, [$($word),+])),
                }
            }
        }

        $crate::calendar::serde_as_text!($name, concat!("one of:", $(" ", $word),+), "enum": [$($word),+]);
    };
}

pub(crate) use string_enum;
