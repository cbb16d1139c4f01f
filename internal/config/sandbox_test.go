package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
)

func TestTheSandboxIsRead(t *testing.T) {
	t.Setenv("HOME", "/home/ada")
	cfg, err := load(t, `sandbox:
  mode: Off
  read: [~/notes]
  write: [/srv/my cache]
  hosts: ["*.Example.com.", bücher.example:8443, "[::1]:443"]
  ports: [5432, "80"]
  memory: 2GiB
  processes: 0
approval: {most: Edits}
`)
	require.NoError(t, err)
	assert.Equal(t, config.Sandbox{
		Mode: config.SandboxOff, Read: []string{"/home/ada/notes"}, Write: []string{"/srv/my cache"},
		Hosts: []string{"*.example.com", "xn--bcher-kva.example:8443", "::1"}, Ports: []int{5432, 80}, Memory: 2 << 30,
	}, cfg.Sandbox)
	assert.Equal(t, "edits", cfg.Approval.Most)
}

func TestABadSandboxIsRefusedWithItsLine(t *testing.T) {
	for setting, want := range map[string]string{
		`mode: on`:                  "one of auto, required, off",
		`host: [a.com]`:             "unknown key",
		`read: [notes]`:             "absolute",
		`read: [~/]`:                "whole HOME",
		`write: [~]`:                "whole HOME",
		`read: [""]`:                "absolute",
		`read: [/]`:                 "that is everything",
		`write: [/srv/..]`:          "that is everything",
		`read: [/srv/*]`:            "no pattern or variable",
		`write: [/home/$USER]`:      "no pattern or variable",
		`write: [/srv/a /srv/b]`:    "one path in each item",
		`hosts: [https://a.com]`:    "no scheme or path",
		`hosts: [10.0.0.0/8]`:       "no scheme or path",
		`hosts: [a.com b.com]`:      "is no host",
		`hosts: [""]`:               "is no host",
		`hosts: [a.*.com]`:          "star in the wrong place",
		`hosts: ["a.com:70000"]`:    "from 1 to 65535",
		`ports: [0]`:                "65535",
		`ports: [65536]`:            "65535",
		`ports: [postgres]`:         "65535",
		`ports: ["localhost:5432"]`: "65535",
		`memory: lots`:              "size",
		`memory: -1GiB`:             "size",
		`memory: 8MiB`:              "at least 64MiB",
		`processes: 8`:              "at least 32",
		`processes: -1`:             "number",
	} {
		_, err := load(t, "# Walls\nsandbox:\n  "+setting+"\n")
		assert.ErrorContains(t, err, "line 3: sandbox", setting)
		assert.ErrorContains(t, err, want, setting)
	}
	_, err := load(t, "approval:\n  most: all\n")
	assert.ErrorContains(t, err, "line 2: approval.most")
	assert.ErrorContains(t, err, "one of ask, edits, auto")
}
