package access

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"time"
)

// purpose keeps one kind of ticket from passing for another.
type purpose string

const (
	forSession purpose = "session"
	forLink    purpose = "link"
	forFlow    purpose = "flow"
)

// ticket is what a browser holds for us. It is sealed with a key that follows from
// the configuration, so every replica can open it and none has to remember it.
type ticket struct {
	Expires time.Time `json:"expires"`
	// Token is the token that was presented. The key follows from its digest, which a
	// configuration may publish, so the seal alone would prove too little.
	Token string `json:"token,omitempty"`
	// Name and Groups are what the provider said of a person.
	Name   string   `json:"name,omitempty"`
	Groups []string `json:"groups,omitempty"`
	Flow   flow     `json:"flow,omitzero"`
}

// sealer encrypts and authenticates tickets.
type sealer struct{ aead cipher.AEAD }

func newSealer(secret []byte) sealer {
	key := hmac.New(sha256.New, secret)
	key.Write([]byte("belay tickets"))
	block, _ := aes.NewCipher(key.Sum(nil))        // It fails only for a key of another size.
	aead, _ := cipher.NewGCMWithRandomNonce(block) // It fails only for another cipher.
	return sealer{aead}
}

func (s sealer) seal(p purpose, t ticket) string {
	plain, _ := json.Marshal(t)                                                          // Strings and a time of this era always encode.
	return base64.RawURLEncoding.EncodeToString(s.aead.Seal(nil, nil, plain, []byte(p))) // This cipher makes its own nonce.
}

// open returns a ticket that this sealer made for the purpose, unless it has expired.
func (s sealer) open(p purpose, text string) (t ticket, ok bool) {
	sealed, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		return t, false
	}
	plain, err := s.aead.Open(nil, nil, sealed, []byte(p))
	ok = err == nil && json.Unmarshal(plain, &t) == nil && time.Now().Before(t.Expires)
	return t, ok
}
