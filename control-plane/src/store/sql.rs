//! Connections, transactions, and statements with their arguments.

use std::{
    collections::BTreeSet,
    ops::{Deref, DerefMut},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use serde::{Serialize, de::DeserializeOwned};
use sqlx::{
    Any, AnyConnection, FromRow, Transaction,
    any::{AnyArguments, AnyRow},
    pool::PoolConnection,
    query::Query,
};
use tindra_protocol::{Digest, SiteName, api::DeployId};

use super::columns::{Int, JsonText};
use crate::{Error, Result};

pub(crate) trait Row: for<'r> FromRow<'r, AnyRow> {}

impl<T: for<'r> FromRow<'r, AnyRow>> Row for T {}

pub(super) enum Connection {
    Plain(PoolConnection<Any>),
    Transaction(Transaction<'static, Any>),
}

pub(crate) struct Db {
    pub(super) connection: Connection,
    pub(super) reads: Arc<AtomicU64>,
}

impl Db {
    /// Returns how many rows changed.
    pub(crate) async fn execute(&mut self, sql: &'static str, args: Vec<Arg>) -> Result<u64> {
        Ok(bind(sql, args).execute(self.connection()).await?.rows_affected())
    }

    pub(crate) async fn all<T: Row>(
        &mut self,
        sql: &'static str,
        args: Vec<Arg>,
    ) -> Result<Vec<T>> {
        self.rows(sql, args).await?.iter().map(decode).collect()
    }

    pub(super) async fn rows(&mut self, sql: &'static str, args: Vec<Arg>) -> Result<Vec<AnyRow>> {
        self.reads.fetch_add(1, Ordering::Relaxed);
        Ok(bind(sql, args).fetch_all(self.connection()).await?)
    }

    pub(crate) async fn first<T: Row>(
        &mut self,
        sql: &'static str,
        args: Vec<Arg>,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, args).await?.into_iter().next())
    }

    /// The first column of the first row, or 0.
    pub(crate) async fn number(&mut self, sql: &'static str, args: Vec<Arg>) -> Result<u64> {
        Ok(self.first(sql, args).await?.map_or(0, |(Int(number),)| number))
    }

    /// The first column of the first row, which holds JSON.
    pub(crate) async fn json<T: DeserializeOwned>(
        &mut self,
        sql: &'static str,
        args: Vec<Arg>,
    ) -> Result<Option<T>> {
        Ok(self.first(sql, args).await?.map(|(JsonText(value),)| value))
    }

    /// Runs several statements that have no arguments.
    pub(super) async fn script(&mut self, sql: &'static str) -> Result<()> {
        sqlx::Executor::execute(self.connection(), sql).await?;
        Ok(())
    }

    fn connection(&mut self) -> &mut AnyConnection {
        match &mut self.connection {
            Connection::Plain(connection) => connection,
            Connection::Transaction(transaction) => transaction,
        }
    }
}

pub(super) fn decode<T: Row>(row: &AnyRow) -> Result<T> {
    T::from_row(row).map_err(|error| {
        Error::Broken(format!("the database holds a value that cannot be read: {error}"))
    })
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

pub(crate) struct Tx {
    pub(super) db: Db,
    /// The IDs of the sites whose rows it has written to.
    pub(super) changed_sites: BTreeSet<String>,
    /// It changes the view as well.
    pub(super) changes_view: bool,
}

impl Tx {
    /// For a change that edges need not see. Otherwise use `Control::publish`.
    pub(crate) async fn commit(self) -> Result<()> {
        match self.db.connection {
            Connection::Transaction(transaction) => Ok(transaction.commit().await?),
            Connection::Plain(_) => Ok(()),
        }
    }
}

impl Deref for Tx {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.db
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut Db {
        &mut self.db
    }
}
