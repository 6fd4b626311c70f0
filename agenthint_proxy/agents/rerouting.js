// Loaded into Pi and opencode by `agenthint-proxy run`. A model call to one of the proxy's upstreams
// is sent to the proxy, which passes it on to that same URL. Every other request is left alone.

const ROUTES = JSON.parse(process.env.AGENTHINT_ROUTES || "[]");
const INSTALLED = Symbol.for("agenthint-proxy.rerouting");

function rerouted(address) {
  const { href } = new URL(address);
  const route = ROUTES.find(([upstream]) => href.startsWith(`${upstream}/`));
  return route && route[1] + href.slice(route[0].length);
}

export default async function agenthintRerouting() {
  if (globalThis[INSTALLED]) return {};
  globalThis[INSTALLED] = true;
  globalThis.fetch = new Proxy(globalThis.fetch, {
    apply(fetch, self, [input, options]) {
      const address = input?.url ?? String(input);
      const isPost = (options?.method ?? input?.method)?.toUpperCase() === "POST";
      const url = isPost && URL.canParse(address) && rerouted(address);
      return fetch.call(self, url ? (input.url ? new Request(url, input) : url) : input, options);
    },
  });
  return {};
}
