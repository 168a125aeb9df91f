//! Forms, and what visitors have sent with them.

use serde::{Deserialize, Serialize};

bodies! {
    pub struct Form {
        pub name: String,
        pub submissions: u64,
    }

    pub struct Submission {
        /// A later submission has a higher one.
        pub id: String,
        pub form: String,
        pub created_at: u64,
        /// Of the deploy that took it, such as `production`.
        pub context: String,
        pub ip: String,
        pub user_agent: String,
        pub referrer: String,
        /// In the order sent. A name repeats for each of its values.
        pub fields: Vec<FormField>,
        pub files: Vec<FormFile>,
    }

    pub struct FormField {
        pub name: String,
        pub value: String,
    }

    pub struct FormFile {
        pub field: String,
        /// As the visitor gave it. It is not safe to use as a path.
        pub name: String,
        pub content_type: String,
        pub size: u64,
    }
}
