package host

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// variables are a tree's environment.
type variables map[string]string

func parseVariables(pairs []string) variables {
	env := variables{}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return env
}

func (env variables) list() (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return pairs
}

// useProxy sends all but the loopback to Belay's proxy. That knows the company's, and its password.
func (env variables) useProxy(port int) {
	for _, spell := range []func(string) string{strings.ToLower, strings.ToUpper} {
		address := fmt.Sprint("http://127.0.0.1:", port)
		env[spell("http_proxy")], env[spell("https_proxy")] = address, address
		env[spell("no_proxy")] = "127.0.0.1,localhost,::1"
		delete(env, spell("all_proxy"))
	}
	// Node.js and Java do not read those by themselves.
	env["NODE_USE_ENV_PROXY"] = "1"
	env["JAVA_TOOL_OPTIONS"] = strings.TrimSpace(fmt.Sprintf("%s -Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=%[2]d "+
		"-Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=%[2]d -Daether.connector.http.useSystemProperties=true",
		env["JAVA_TOOL_OPTIONS"], port))
}
