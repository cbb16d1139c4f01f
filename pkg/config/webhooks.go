package config

// Webhook is a receiver of notifications.
type Webhook struct{}

func (a *Approval) readWebhooks(value) error { return nil }
