//! Says who may call a route, to its guard and in the OpenAPI document at once.

use axum::{Extension, routing::MethodRouter};
use utoipa::openapi::{
    ObjectBuilder, Ref, Required, SecurityRequirement, Type,
    path::{ParameterBuilder, ParameterIn},
};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use super::Access;
use crate::Control;

pub(crate) type Routes = OpenApiRouter<Control>;

/// Without this, a handler that takes a `Call` admits nobody.
pub(crate) fn restrict(access: Access, route: MethodRouter<Control>) -> MethodRouter<Control> {
    route.layer(Extension(access))
}

/// [`restrict`], for routes that the document describes. It adds there what all routes have in common.
pub(crate) fn allow(
    access: Access,
    (schemas, mut paths, route): UtoipaMethodRouter<Control>,
) -> UtoipaMethodRouter<Control> {
    for (path, item) in &mut paths.paths {
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let in_path = names.map(|name| {
            let text = ObjectBuilder::new().schema_type(Type::String);
            let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path);
            parameter.required(Required::True).schema(Some(text)).build().into()
        });
        let methods =
            [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
        for operation in methods.into_iter().flatten() {
            // Handlers in different files share names, and an operation's ID would have to be unique.
            operation.operation_id = None;
            operation.description = Some(access.describe());
            operation.parameters.get_or_insert_default().splice(..0, in_path.clone());
            let problem = Ref::from_response_name("Problem");
            operation.responses.responses.insert("default".into(), problem.into());
            if access != Access::Anyone {
                operation.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
            }
        }
    }
    (schemas, paths, restrict(access, route))
}
