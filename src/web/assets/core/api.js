// Makes calls to the gateway's API. The session token is kept in local storage rather than in a cookie, because the
// browser would also send a cookie to every other port of this host.

import { observable } from "./observable.js";

const SESSION_TOKEN_KEY = "tend.pass";
const ANSWER_WITHIN_MS = 60_000;
/** A file of 20 MiB may take this long over a phone's connection. */
const TRANSFER_WITHIN_MS = 600_000;
/** The request field that tells the gateway to record the dashboard as the requester. */
export const ASKER = { asked_by: "the dashboard" };

export class Problem extends Error {
  /** @param {Api.Problem} problem */
  constructor({ code, message, hint, key }) {
    super(message);
    this.code = code;
    this.hint = hint;
    this.key = key;
  }

  /** @param {unknown} error */
  static of(error) {
    return error instanceof Problem ? error : new Problem({ code: "failed", message: String(error), hint: null });
  }
}

export const isSignedIn = observable(localStorage.getItem(SESSION_TOKEN_KEY) !== null);
// Another tab may sign in or out.
addEventListener("storage", () => isSignedIn.set(localStorage.getItem(SESSION_TOKEN_KEY) !== null));

function forgetSessionToken() {
  localStorage.removeItem(SESSION_TOKEN_KEY);
  isSignedIn.set(false);
}

/** Signs out. The session token is forgotten only once it is revoked, so that a failed sign-out can be retried. */
export async function signOut() {
  await request("api/v1/sign-out", { method: "POST" }).catch((problem) => {
    if (problem.code !== "unauthorized") throw problem;
  });
  forgetSessionToken();
}

/** @param {string} code */
export async function signIn(code) {
  /** @type {Api.SessionToken} */
  const { pass } = await (await request("sign-in", { method: "POST" }, code)).json();
  localStorage.setItem(SESSION_TOKEN_KEY, pass);
  isSignedIn.set(true);
}

/** @type {(url: string, options: RequestInit, token?: string | null) => Promise<Response>} */
export async function request(url, options, token = localStorage.getItem(SESSION_TOKEN_KEY)) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const silence = new Problem({
    code: "no_gateway",
    message: "the gateway does not answer",
    hint: options.method === "GET" ? null : "It may have taken this all the same. Look before you try again.",
  });
  const signal = options.signal ?? AbortSignal.timeout(ANSWER_WITHIN_MS);
  const response = await fetch(url, { ...options, headers, signal }).catch(() => Promise.reject(silence));
  if (response.ok) return response;
  // An error response that is not JSON comes from a proxy, not from the gateway.
  const problem = await response.json().then(
    (body) => new Problem(body),
    () => silence,
  );
  if (problem.code === "unauthorized" && token === localStorage.getItem(SESSION_TOKEN_KEY)) forgetSessionToken();
  throw problem;
}

/** @type {(file: File) => Promise<Api.Attachment>} */
export async function upload(file) {
  const options = { method: "POST", body: file, signal: AbortSignal.timeout(TRANSFER_WITHIN_MS) };
  return (await request(`api/v1/files?${new URLSearchParams({ name: file.name })}`, options)).json();
}

/** @param {Api.Attachment} file */
export async function download({ hash }) {
  const options = { method: "GET", signal: AbortSignal.timeout(TRANSFER_WITHIN_MS) };
  return (await request(`api/v1/files/${encodeURIComponent(hash)}`, options)).blob();
}

/**
 * @template {Verb} V
 * @template {Routes<V> & string} R
 * @param {V} verb
 * @param {R} route
 * @param {Named<V, R>} [named]
 * @param {Asked<V, R>} [body]
 * @returns {Promise<Answer<V, R>>}
 */
export async function call(verb, route, named, body) {
  const given = Object.entries(named ?? {}).filter(([, value]) => value !== null && value !== undefined);
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  const path = route.replace(/\{(\w+)\}/g, (_, name) => {
    const value = query.get(name) ?? "";
    query.delete(name);
    return encodeURIComponent(value);
  });
  const options = { method: verb.toUpperCase(), body: body === undefined ? null : JSON.stringify(body) };
  return (await request(`api/v1${path}?${query}`, options)).json();
}

/**
 * A `catch` handler for something that may not exist. It turns `not_found` into null, and rethrows other errors.
 * @param {unknown} error
 */
export function absent(error) {
  if (Problem.of(error).code === "not_found") return null;
  throw error;
}
