package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMistakesThatWouldLeaveAgentsUnconfinedAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"run_as:":                    "line 2: execution.run_as: this is empty",
		"run_as: root":               "name another user",
		"run_as: 0:1001":             "name another user",
		"run_as: -1":                 "such as 1001:1001",
		"run_as: '1001:'":            "such as 1001:1001",
		"run_as: ${AGENT_USER}":      "such as 1001:1001",
		"hide: ~/.ssh":               "give a list",
		"hide: [.ssh]":               "an absolute path",
		"hide: [/]":                  "name the files and folders",
		"hide: [/etc/ssl/*.key]":     "no pattern or variable",
		"hide: [/home/$USER/.ssh]":   "no pattern or variable",
		"hide: [/srv/my–keys]":       "plain spaces",
		"hide: [/etc/keys /srv/key]": "one path in each item",
	} {
		_, err := load(t, "execution:\n  "+text)
		assert.ErrorContains(t, err, want, text)
	}
}
