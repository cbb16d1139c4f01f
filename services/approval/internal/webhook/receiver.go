package webhook

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
)

const (
	// timeout bounds one attempt, from the dial to the end of the response.
	timeout = 15 * time.Second
	// maxResponse bounds a response's headers, and what is read of its body.
	maxResponse = 64 << 10
)

// Receiver is a configured webhook whose secret has been found.
type Receiver struct {
	hook   config.Webhook
	signer *standardwebhooks.Webhook
	// consumer outlasts a change of the secret, the password or the filters.
	consumer string
	// host is all of the URL that is safe to show: tokens hide in paths and queries.
	host string
}

// Receivers looks up the secret of each webhook.
func Receivers(hooks []config.Webhook) ([]Receiver, error) {
	receivers := make([]Receiver, len(hooks))
	for i, hook := range hooks {
		var err error
		if receivers[i], err = newReceiver(hook); err != nil {
			return nil, fmt.Errorf("approval.webhooks[%d]: %w", i, err)
		}
	}
	return receivers, nil
}

func newReceiver(hook config.Webhook) (Receiver, error) {
	u, err := url.Parse(hook.URL)
	if err != nil {
		return Receiver{}, withoutURL(err)
	}
	key, err := hook.Key()
	if err != nil {
		return Receiver{}, err
	}
	signer, err := standardwebhooks.NewWebhookRaw(key)
	consumer := fmt.Sprintf("webhook-%.12x", sha256.Sum256([]byte(hook.Address())))
	return Receiver{hook: hook, signer: signer, consumer: consumer, host: u.Host}, err
}

func (r Receiver) wants(project, event string) bool {
	passes := func(filter []string, name string) bool { return len(filter) == 0 || slices.Contains(filter, name) }
	return slices.Contains(config.WebhookEvents, event) && passes(r.hook.Events, event) && passes(r.hook.Projects, project)
}

type payload struct {
	Type      contracts.EventType `json:"type"`
	Timestamp time.Time           `json:"timestamp"`
	Data      payloadData         `json:"data"`
}

type payloadData struct {
	contracts.Ref
	Event contracts.Event `json:"event"`
}

func newClient() *http.Client {
	return &http.Client{
		Timeout: timeout,
		// A redirect would lead to a URL that the operator did not choose.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, MaxResponseHeaderBytes: maxResponse,
			MaxIdleConnsPerHost: concurrency, IdleConnTimeout: time.Minute, TLSHandshakeTimeout: timeout,
		},
	}
}

func (r Receiver) post(ctx context.Context, client *http.Client, ref contracts.Ref, e contracts.Event) error {
	request, err := r.request(ctx, ref, e)
	if err != nil {
		return withoutURL(err)
	}
	response, err := client.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxResponse) // Only so that the connection can be used again.
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answered with status %d", response.StatusCode)
	}
	return nil
}

func (r Receiver) request(ctx context.Context, ref contracts.Ref, e contracts.Event) (*http.Request, error) {
	body, err := contracts.JSON.Marshal(payload{Type: e.Type, Timestamp: e.Time, Data: payloadData{Ref: ref, Event: e}})
	if err != nil {
		return nil, err
	}
	id, now := messageID(ref, e), time.Now()
	signature, err := r.signer.Sign(id, now, body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.hook.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "belay")
	request.Header.Set(standardwebhooks.HeaderWebhookID, id)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return request, nil
}

// messageID is the same on every attempt. The time tells apart deployments that
// share a receiver and the name of a thread.
func messageID(ref contracts.Ref, e contracts.Event) string {
	return fmt.Sprintf("msg_%.16x", sha256.Sum256(fmt.Appendf(nil, "%s %d %d", ref, e.Seq, e.Time.UnixNano())))
}

func withoutURL(err error) error {
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		return quoting.Err
	}
	return err
}
