//! Converts the store's values to and from PostgreSQL's types.

use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::{
    Row,
    types::{IsNull, ToSql, Type, to_sql_checked},
};

use crate::store::{
    Result,
    db::{
        driver::Cells,
        tx::Params,
        value::{Kind, Value},
    },
};

impl ToSql for Value<'_> {
    fn to_sql(&self, sql_type: &Type, out: &mut BytesMut) -> std::result::Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) if *sql_type == Type::BOOL => (*number != 0).to_sql(sql_type, out),
            Self::Integer(number) => number.to_sql_checked(sql_type, out),
            Self::Text(text) => text.to_sql_checked(sql_type, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(sql_type, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl Cells for Row {
    fn index_of(&self, column: &str) -> Option<usize> {
        self.columns().iter().position(|candidate| candidate.name() == column)
    }

    fn name_at(&self, index: usize) -> &str {
        self.columns()[index].name()
    }

    fn value_at(&self, index: usize) -> Result<Value<'_>> {
        let value = match *self.columns()[index].type_() {
            Type::BOOL => self.try_get::<_, Option<bool>>(index)?.map(|flag| Value::Integer(flag.into())),
            Type::INT4 => self.try_get::<_, Option<i32>>(index)?.map(|number| Value::Integer(number.into())),
            Type::INT8 => self.try_get::<_, Option<i64>>(index)?.map(Value::Integer),
            Type::BYTEA => self.try_get::<_, Option<&[u8]>>(index)?.map(Value::Bytes),
            _ => self.try_get::<_, Option<&str>>(index)?.map(|text| Value::Text(text.into())),
        };
        Ok(value.unwrap_or(Value::Null))
    }
}

pub fn param_values<'a>(params: Params<'a>) -> impl ExactSizeIterator<Item = Value<'a>> {
    params.iter().map(|param| param.value())
}

/// Returns the type of each parameter. The types must be declared, because PostgreSQL cannot infer them in `$1 + $2` or
/// for a parameter that the statement does not use.
pub fn param_types(params: Params) -> Vec<Type> {
    let type_of = |kind| match kind {
        Kind::Boolean => Type::BOOL,
        Kind::Integer => Type::INT8,
        Kind::Text => Type::TEXT,
        Kind::Bytes => Type::BYTEA,
        Kind::Inferred => Type::UNKNOWN,
    };
    params.iter().map(|param| type_of(param.kind())).collect()
}
