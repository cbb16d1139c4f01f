// Belay's plugin for opencode. It sees the settings of the user and of the repository
// after they are merged, which no setting can: the last rule that matches a call wins, so
// one that asks for everything would also undo what they deny.
import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";

// opencode posts each answer to an HTTP server of its own, which closes a connection after
// six idle seconds. A post that meets that close is lost, and its call waits for ever.
const plain = fetch;
globalThis.fetch = Object.assign((request, options) => {
  const own = request instanceof Request && new URL(request.url).hostname === "127.0.0.1";
  return plain(request, own ? { timeout: request.timeout, ...options, keepalive: false } : options);
}, plain);

const asking = { "*": "ask", read: { "*": "allow", "*.env": "ask", "*.env.*": "ask" } };

const byPattern = (rule) => (typeof rule === "string" ? { "*": rule } : { ...rule });

// putLast moves a key to the end, where it wins.
function putLast(object, key, value) {
  delete object[key];
  object[key] = value;
}

// strict lays rules over a base, and asks where they allow anything but a read.
function strict(base, rules) {
  const merged = { ...base };
  for (const [tool, rule] of Object.entries(byPattern(rules))) {
    if (tool === "*" && (rule === "allow" || rule === "ask")) continue;
    const patterns = byPattern(merged[tool]);
    for (const [pattern, action] of Object.entries(byPattern(rule))) {
      if (tool !== "read") putLast(patterns, pattern, action === "deny" ? "deny" : "ask");
      else if (pattern !== "*" || action !== "allow") putLast(patterns, pattern, action);
    }
    putLast(merged, tool, patterns);
  }
  return merged;
}

function ending(rules, last) {
  const all = { ...rules };
  for (const [tool, action] of Object.entries(last)) putLast(all, tool, action);
  return all;
}

async function hasOwnLogin(config) {
  if (process.env.OPENCODE_API_KEY || config.provider?.opencode?.options?.apiKey) return true;
  const data = process.env.XDG_DATA_HOME || join(homedir(), ".local", "share");
  try {
    const logins = process.env.OPENCODE_AUTH_CONTENT || (await readFile(join(data, "opencode", "auth.json"), "utf8"));
    return "opencode" in JSON.parse(logins);
  } catch {
    return false;
  }
}

export const Belay = async (_, { mode, tools, ownModel, borrowed }) => ({
  // A command such as /review starts a subagent whatever the rules say. The agent itself can do the work.
  async "command.execute.before"(_, { parts }) {
    for (const [i, part] of parts.entries()) {
      if (part.type === "subtask") parts[i] = { type: "text", text: part.prompt };
    }
  },

  // They must stay in opencode's own environment: it tries npm again for each session's folder.
  async "shell.env"(_, { env }) {
    for (const name of borrowed) env[name] ??= undefined;
  },

  async config(config) {
    // Without a login, opencode prefers its maker's free models to all others.
    if (!(ownModel ?? config.model?.startsWith("opencode/")) && !(await hasOwnLogin(config))) {
      config.disabled_providers = [...(config.disabled_providers ?? []), "opencode"];
    }

    // A subagent's request for permission is not sent over ACP, so it would wait for ever.
    const last = { task: "deny", ...Object.fromEntries(tools.map((tool) => [tool, "allow"])) };
    const agents = config.agent;
    config.permission = strict(asking, config.permission);
    // A command can name any agent, so each is made to ask.
    for (const agent of Object.values(agents)) agent.permission = ending(strict({}, agent.permission), { task: "deny" });

    const usual = agents[config.default_agent ?? "build"]?.permission;
    agents.plan = { ...agents.plan, name: "plan", mode: "primary", disable: false, hidden: false };
    agents.plan.permission = ending(agents.plan.permission, { ...last, edit: "deny" });
    // This comes last: if anything above fails, the mode is missing and the start fails.
    agents[mode] = { mode: "primary", permission: ending(usual, last) };
    config.default_agent = mode;
  },
});
