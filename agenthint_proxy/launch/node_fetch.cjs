// Loaded into Node by `agenthint-proxy run`. Node's fetch ignores the proxy variables, so this sends a model
// call to the proxy as a proxied request. The URL, the headers and the body stay as the program made them.

const PROXY = process.env.AGENTHINT_FORWARD_PROXY;
const MODEL_PATH = /\/(completions|messages|responses|responses\/compact)(\?|$)/;
const DISPATCHER = Symbol.for("undici.globalDispatcher.1");
const fetchAlone = globalThis.fetch;

function through(agent) {
  const { origin, username, password } = new URL(PROXY);
  const authorization = `Basic ${btoa(`${username}:${password}`)}`;
  return {
    dispatch(request, handler) {
      const { origin: target, host } = new URL(request.origin);
      const added = { host, "proxy-authorization": authorization };
      const headers = Array.isArray(request.headers)
        ? [...request.headers, ...Object.entries(added).flat()]
        : { ...request.headers, ...added };
      return agent.dispatch({ ...request, origin, path: target + request.path, headers }, handler);
    },
  };
}

let usual; // the dispatcher that Node makes for itself. A program that sets another knows its own way out.

async function fetch(input, options) {
  const isModelCall =
    options?.method?.toUpperCase() === "POST" &&
    typeof options.body === "string" &&
    options.body.includes('"model"') &&
    !options.dispatcher &&
    /^https?:/.test(input) &&
    MODEL_PATH.test(input);
  if (!isModelCall || globalThis[DISPATCHER] !== usual || usual.constructor.name !== "Agent")
    return fetchAlone(input, options);
  try {
    const response = await fetchAlone(input, { ...options, dispatcher: through(usual) });
    if (!response.headers.has("x-agenthint-declined")) return response;
  } catch (error) {
    if (error.cause?.code !== "ECONNREFUSED") throw error;
  }
  return fetchAlone(input, options); // nothing has reached the provider
}

if (PROXY && fetchAlone) {
  void Response; // loads Node's own client, and with it the dispatcher
  usual = globalThis[DISPATCHER];
  if (usual) globalThis.fetch = fetch;
}
