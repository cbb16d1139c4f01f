package agents

import "strconv"

var codex = preset{
	program:   "codex-acp",
	npm:       "@zed-industries/codex-acp@0.16.0",
	variables: []string{"CODEX_API_KEY", "CODEX_HOME", "OPENAI_API_KEY", "OPENAI_BASE_URL"},
	login:     "Run `npx @openai/codex login` as the node's user; for a key, add `--with-api-key` and give the key on standard input.",
	finish:    finishCodex,
}

func finishCodex(d *draft) error {
	d.Args = append(d.Args,
		"-c", `approval_policy="untrusted"`,
		// With unified exec, the model can type further commands into a shell
		// that was approved once.
		"-c", "features.unified_exec=false",
		// A subagent's request for permission is not sent over ACP, so it would wait for ever.
		"-c", "features.multi_agent=false",
	)
	if d.model != "" {
		// The value is TOML, whose strings are Go's but for the control
		// characters that the catalog has refused.
		d.Args = append(d.Args, "-c", "model="+strconv.Quote(d.model))
	}
	return nil
}
