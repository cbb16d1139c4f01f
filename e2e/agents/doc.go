// Package agents tests the real agents through Belay's presets, with the four
// services as separate processes. Only the language model is scripted.
//
// TestPresets runs the cases of suite_test.go on each preset of presets_test.go, as
// subtests named agent/case. The other tests are about one agent's peculiarities.
// Whatever needs Claude runs only with the build tag "claude".
package agents
