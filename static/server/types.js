// Names for the API's types, which `make lint` generates from the OpenAPI description.
// Only the type checker reads this file.

/** @import { components, paths } from "#openapi" */

/** @typedef {components["schemas"]} Schemas */
/** @typedef {Schemas["Alert"]} Alert */
/** @typedef {Schemas["ObservabilityEvent"]} RunEvent */
/** @typedef {Schemas["ProblemView"]} Problem */
/** @typedef {Schemas["RunView"]} Run */
/** @typedef {Schemas["Span"]} Span */

/** @typedef {"get" | "post" | "delete"} Method */

/**
 * The paths that have this method.
 * @template {Method} M
 * @typedef {{ [P in keyof paths]: paths[P] extends Record<M, object> ? P : never }[keyof paths]} Path
 */

/**
 * An operation's path and query parameters, in one object.
 * @template {Method} M
 * @template {keyof paths} P
 * @typedef {paths[P][M] extends { parameters: { path?: infer InPath, query?: infer InQuery } }
 *   ? object & Declared<InPath> & Omissible<Declared<InQuery>>
 *   : never} Params
 */

/**
 * The JSON that a POST takes.
 * @template {keyof paths} P
 * @typedef {paths[P]["post"] extends { requestBody: Json<infer T> }
 *   ? T
 *   : Record<string, never>} Body
 */

/**
 * The JSON that a GET answers with.
 * @template {keyof paths} P
 * @typedef {paths[P]["get"] extends { responses: { 200: Json<infer T> } } ? T : never} Result
 */

/**
 * @template T
 * @typedef {{ content: { "application/json": T } }} Json
 */

/**
 * The generator writes `never` where an operation has no parameters of a kind.
 * @template T
 * @typedef {[NonNullable<T>] extends [never] ? unknown : NonNullable<T>} Declared
 */

/**
 * A query parameter that is null or empty is not sent.
 * @template Query
 * @typedef {{ [Name in keyof Query]: Query[Name] | null | "" }} Omissible
 */

export {};
