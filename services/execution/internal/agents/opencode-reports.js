// This goes after opencode.js, and reports what opencode leaves out of ACP: the tokens of each call,
// how its reply ended, why it is tried again, and the provider's own error.
const report = (params) => process.stdout.write(JSON.stringify({ jsonrpc: "2.0", method: "_belay/model", params }) + "\n");

export const Reports = async () => {
  let counted;
  return {
    async event({ event: { type, properties: { part, status, error } = {} } }) {
      if (type === "message.part.updated" && part.type === "step-finish" && part.id !== counted) {
        counted = part.id;
        const { input, output, reasoning, cache } = part.tokens;
        report({
          cutOff: part.reason === "length",
          usage: { input_tokens: input, output_tokens: output, thought_tokens: reasoning, cache_read_tokens: cache.read, cache_write_tokens: cache.write },
        });
      } else if (type === "session.status" && status.type === "retry") {
        report({ retry: status.message });
      } else if (type === "session.error" && error?.data?.statusCode) {
        report({ status: error.data.statusCode, body: error.data.responseBody?.slice(0, 4096) });
      }
    },
  };
};
