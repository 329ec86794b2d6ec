// Reads a job's keys from the gateway's schema, and converts their values to and from text. A key is typed in the same
// syntax as its command-line flag.

import { call } from "../api.js";
import { written } from "../format.js";
import { items, numeric } from "../parts/form.js";

/** @type {Record<string, Schema> | undefined} */
let known;

export async function jobKeys() {
  if (!known) {
    const { paths } = await call("get", "/openapi.json");
    const route = Reflect.get(Object(paths), "/api/v1/jobs/{name}");
    known = /** @type {Record<string, Schema>} */ (
      route.patch.requestBody.content["application/json"].schema.properties
    );
  }
  return known;
}

/** @type {(schema: Schema | undefined, type: string) => boolean} */
const is = (schema, type) => [schema?.type].flat().includes(type);

/** @param {Schema} schema */
export const choicesOf = (schema) =>
  is(schema, "boolean") ? ["", "true", "false"] : schema.enum && ["", ...schema.enum.filter((word) => word !== null)];

/** @type {(key: string, schema: Schema, value: unknown) => string} */
export function asText(key, schema, value) {
  if (value === undefined || value === null) return "";
  if (is(schema, "array") || key === "after") return [value].flat().join(",") || "none";
  if (key === "hook") return Object(value).secret?.file ?? written(value);
  if (!is(schema, "object")) return written(value);
  const pairs = Object.entries(Object(value)).map(([name, value]) => `${name}=${value}`);
  const text = pairs.join(key === "env" ? "\n" : ",");
  // A value with a line break or a leading or trailing space would not survive the round trip as `name=value` text.
  return written(asValue(key, schema, text)) === written(value) ? text : written(value);
}

/**
 * Parses a field's text into the key's value. Empty text becomes null, which unsets the key. Text that cannot be parsed
 * is returned unchanged, for the gateway to reject.
 * @type {(key: string, schema: Schema, text: string) => unknown}
 */
export function asValue(key, schema, text) {
  const trimmed = text.trim();
  if (!trimmed) return null;
  if ((is(schema, "boolean") || key === "alert") && ["true", "false"].includes(trimmed)) return trimmed === "true";
  if (is(schema, "integer") || is(schema, "number")) return numeric(trimmed);
  if (is(schema, "array")) return items(text, ",");
  if (!is(schema, "string") && /^[[{]\s*"/.test(trimmed)) {
    try {
      return JSON.parse(trimmed);
    } catch {
      return trimmed;
    }
  }
  if (key === "after" && trimmed.includes(",")) return items(text, ",");
  if (key === "hook") return { secret: { file: trimmed } };
  if (!is(schema, "object")) return key === "match" ? text : trimmed;
  const pairs = items(text, key === "env" ? "\n" : ",").map((pair) => /^([^=]+)=(.*)$/.exec(pair));
  if (pairs.includes(null)) return trimmed;
  return Object.fromEntries(
    pairs.map((pair) => {
      const [name, value] = [pair?.[1]?.trim() ?? "", pair?.[2] ?? ""];
      const inner = schema.properties?.[name];
      return [name, inner ? asValue(name, inner, value) : value];
    }),
  );
}
