//go:build !linux

package harness

import "syscall"

func diesWithTest() *syscall.SysProcAttr { return nil }

func scratch() string { return "" }

func awaitStopped(int) error { return nil }

// marked finds nothing without /proc. The puppet's lifelines work everywhere.
func marked(string) []string { return nil }
