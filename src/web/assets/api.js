// Calls to the gateway. The pass is in local storage and no cookie, which every other port of this host would get too.

const PASS = "tend.pass";
const ANSWER_WITHIN_MS = 60_000;
/** For the record of who asked. */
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

export const isSignedIn = () => localStorage.getItem(PASS) !== null;
export const forgetPass = () => localStorage.removeItem(PASS);

/** The pass is forgotten only once it is revoked, so that a sign-out which failed can be tried again. */
export async function signOut() {
  await request("api/v1/sign-out", { method: "POST" }).catch((problem) => {
    if (problem.code !== "unauthorized") throw problem;
  });
  forgetPass();
}

/** @param {string} code */
export async function signIn(code) {
  /** @type {Api.Pass} */
  const { pass } = await (await request("sign-in", { method: "POST" }, code)).json();
  localStorage.setItem(PASS, pass);
}

/** @type {(url: string, options: RequestInit, token?: string | null) => Promise<Response>} */
export async function request(url, options, token = localStorage.getItem(PASS)) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const silence = new Problem({
    code: "no_gateway",
    message: "the gateway does not answer",
    hint: options.method === "GET" ? null : "It may have taken this all the same. Look before you try again.",
  });
  const signal = options.signal ?? AbortSignal.timeout(ANSWER_WITHIN_MS);
  const response = await fetch(url, { ...options, headers, signal }).catch(() => Promise.reject(silence));
  if (response.ok) return response;
  // What is not JSON comes from a proxy.
  throw await response.json().then(
    (problem) => new Problem(problem),
    () => silence,
  );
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
 * For `catch`, where a thing may well not be there.
 * @param {unknown} error
 */
export function absent(error) {
  if (Problem.of(error).code === "not_found") return null;
  throw error;
}
