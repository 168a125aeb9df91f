//! Statements and rows, with the two types of column that we use: `BIGINT` and `TEXT`.

use std::{
    fmt::Display,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use serde::{Serialize, de::DeserializeOwned};
use sqlx::{
    Any, AnyConnection, Row as _, Transaction,
    any::{AnyArguments, AnyRow},
    pool::PoolConnection,
    query::Query,
};
use tindra_protocol::{Digest, SiteName, api::DeployId};

use crate::{Error, Result};

pub(super) enum Link {
    Plain(PoolConnection<Any>),
    Transaction(Transaction<'static, Any>),
}

pub(crate) struct Db {
    pub(super) link: Link,
    pub(super) reads: Arc<AtomicU64>,
}

impl Db {
    /// Returns how many rows changed.
    pub(crate) async fn execute(&mut self, sql: &'static str, args: Vec<Arg>) -> Result<u64> {
        Ok(bind(sql, args).execute(self.connection()).await?.rows_affected())
    }

    pub(crate) async fn all<T>(
        &mut self,
        sql: &'static str,
        args: Vec<Arg>,
        read: fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.rows(sql, args).await?.iter().map(read).collect()
    }

    pub(crate) async fn first<T>(
        &mut self,
        sql: &'static str,
        args: Vec<Arg>,
        read: fn(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.rows(sql, args).await?.first().map(read).transpose()
    }

    /// The first column of the first row, or 0.
    pub(crate) async fn number(&mut self, sql: &'static str, args: Vec<Arg>) -> Result<u64> {
        Ok(self.first(sql, args, |row| row.number(0)).await?.unwrap_or(0))
    }

    /// Runs several statements that have no arguments.
    pub(super) async fn script(&mut self, sql: &'static str) -> Result<()> {
        sqlx::Executor::execute(self.connection(), sql).await?;
        Ok(())
    }

    async fn rows(&mut self, sql: &'static str, args: Vec<Arg>) -> Result<Vec<Row>> {
        self.reads.fetch_add(1, Ordering::Relaxed);
        Ok(bind(sql, args).fetch_all(self.connection()).await?.into_iter().map(Row).collect())
    }

    fn connection(&mut self) -> &mut AnyConnection {
        match &mut self.link {
            Link::Plain(connection) => connection,
            Link::Transaction(transaction) => transaction,
        }
    }
}

fn bind(sql: &'static str, args: Vec<Arg>) -> Query<'static, Any, AnyArguments> {
    args.into_iter().fold(sqlx::query(sql), |query, arg| match arg {
        Arg::Number(number) => query.bind(number),
        // PostgreSQL cannot store a NUL.
        Arg::Text(text) => query.bind(text.replace('\0', "\u{fffd}")),
    })
}

pub(crate) enum Arg {
    Number(i64),
    Text(String),
}

pub(crate) trait ToArg {
    fn to_arg(&self) -> Arg;
}

impl ToArg for u64 {
    fn to_arg(&self) -> Arg {
        Arg::Number((*self).try_into().unwrap_or(i64::MAX))
    }
}

impl ToArg for bool {
    fn to_arg(&self) -> Arg {
        Arg::Number((*self).into())
    }
}

impl<T: ToArg + ?Sized> ToArg for &T {
    fn to_arg(&self) -> Arg {
        (*self).to_arg()
    }
}

macro_rules! as_text {
    ($($type:ty),+) => {$(
        impl ToArg for $type {
            fn to_arg(&self) -> Arg {
                Arg::Text(self.to_string())
            }
        }
    )+};
}
as_text!(str, String, Digest, SiteName, DeployId);

/// The values of `$1`, `$2` and so on.
macro_rules! args {
    ($($value:expr),* $(,)?) => {
        vec![$($crate::store::ToArg::to_arg(&$value)),*]
    };
}
pub(crate) use args;

pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our maps are keyed by text")
}

pub(crate) struct Row(AnyRow);

impl Row {
    pub(crate) fn number(&self, column: usize) -> Result<u64> {
        self.0.try_get::<i64, _>(column)?.try_into().map_err(corrupt)
    }

    pub(crate) fn flag(&self, column: usize) -> Result<bool> {
        Ok(self.number(column)? != 0)
    }

    pub(crate) fn text(&self, column: usize) -> Result<String> {
        Ok(self.0.try_get(column)?)
    }

    pub(crate) fn parse<T: FromStr<Err: Display>>(&self, column: usize) -> Result<T> {
        self.text(column)?.parse().map_err(corrupt)
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        serde_json::from_str(&self.text(column)?).map_err(corrupt)
    }
}

pub(crate) fn corrupt(error: impl Display) -> Error {
    Error::Broken(format!("the database holds a value that cannot be read: {error}"))
}
