// Belay's plugin that sends opencode's calls of models to the sandbox's proxy. A setting could not:
// one provider may have several addresses, and a login has its own.
export const Models = async (_, { routes, borrowed }) => {
  const plain = fetch;
  globalThis.fetch = Object.assign((request, options) => {
    const url = URL.parse(request instanceof Request ? request.url : request)?.href;
    const [from, to] = routes.find(([from]) => url?.startsWith(from + "/")) ?? [];
    if (!from) return plain(request, options);
    const routed = to + url.slice(from.length);
    return plain(request instanceof Request ? new Request(routed, request) : routed, options);
  }, plain);
  return {
    async "shell.env"(_, { env }) {
      env[borrowed] ??= undefined;
    },
  };
};
