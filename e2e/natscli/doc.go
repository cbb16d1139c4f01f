// Package natscli tests that the real nats command is a complete client of
// Belay: its tests reach the services in no other way, and speak only JSON.
package natscli
