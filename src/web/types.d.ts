// The types that the scripts share. `Api` is generated from the gateway's own OpenAPI document, by .ci/web.

type Verb = "get" | "post" | "put" | "patch" | "delete";
type Routes<V extends Verb> = {
  [P in keyof Api.paths]: Api.paths[P] extends Record<V, object> ? (P extends `/api/v1${infer R}` ? R : never) : never;
}[keyof Api.paths];
type Operation<V extends Verb, R extends string> = Api.paths[`/api/v1${R}` & keyof Api.paths][V];
type Json<T> = T extends { content: { "application/json": infer Content } } ? Content : never;
type Answer<V extends Verb, R extends string> =
  Operation<V, R> extends { responses: { 200: infer A } } ? Json<A> : never;
type Asked<V extends Verb, R extends string> =
  Operation<V, R> extends { requestBody?: infer B } ? Json<NonNullable<B>> : never;
type Table<T> = [NonNullable<T>] extends [never] ? unknown : NonNullable<T>;
/** Those of the path and of the query, together. */
type Named<V extends Verb, R extends string> =
  Operation<V, R> extends { parameters: { path?: infer P; query?: infer Q } } ? Table<P> & Table<Q> : never;

type Child = import("preact").VNode | string | null | undefined | false | readonly Child[];
type Attributes = Record<
  string,
  string | number | boolean | null | undefined | { current: unknown } | ((event: never) => unknown)
>;

interface Hyperscript {
  /** A selector is a tag and its classes, such as `a.button.primary`. */
  (selector: string, ...parts: (Attributes | Child)[]): import("preact").VNode;
  <Props>(component: (props: Props) => Child, props: NoInfer<Props> & { key?: string }): import("preact").VNode;
}

/** What every page is given. */
interface Place {
  /** What the `*`s of its route stand for. */
  names: string[];
  query: URLSearchParams;
  status: Api.GatewayStatus;
}

/** An event from an input, a text area or a select. */
type FieldEvent = Event & { currentTarget: HTMLInputElement };

interface Field {
  /** Its key in the request, which is how a problem names it. */
  key: string;
  label: string;
  /** Whether to show the key too, because the docs and the config use it. */
  showsKey?: boolean;
  hint?: Child;
  lines?: number;
  /** The only values that it can have, each with its label. */
  choices?: [string, string][];
  /** Values to pick from, though others can be typed. */
  suggestions?: string[];
  placeholder?: string;
  isCode?: boolean;
  /** A control that helps to fill it in. */
  picker?: Child;
}

interface Schema {
  type?: string | string[];
  enum?: (string | null)[];
  anyOf?: Schema[];
  description?: string;
  properties?: Record<string, Schema>;
}
