package cli

import (
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/belay-run/belay/contracts"
)

// piped is what stdin has brought for a message.
type piped []byte

// join adds p to a message's text, or else returns the name of the file to attach it as.
// The shell agent would run added text, and so gets it only as the whole message.
func (p piped) join(m *contracts.Send, forShell bool) (attachAs string, err error) {
	if len(p) > contracts.MaxAttachment {
		return "", contracts.Refuse(contracts.CodeTooLarge,
			"stdin has more than %d MiB: pipe its end through `tail`, or put it in the workspace", contracts.MaxAttachment>>20)
	}
	text, alone := decodeText(p), strings.TrimSpace(m.Text) == ""
	if strings.TrimSpace(text) == "" {
		return "", nil
	}
	joined := *m
	if joined.Text = text; !alone {
		joined.Text = m.Text + "\n\n<stdin>\n" + strings.TrimRight(text, "\r\n") + "\n</stdin>"
	}
	name := "stdin.txt"
	if !strings.HasPrefix(http.DetectContentType(p), "text/") {
		name = "stdin" // The node tells an image by its content.
	}
	switch isText := utf8.ValidString(text) && !strings.ContainsRune(text, 0); {
	case isText && fits(&joined) && (alone || !forShell):
		m.Text = joined.Text
		return "", nil
	case forShell && alone:
		return "", contracts.Refuse(contracts.CodeInvalid, "stdin is too large for a command, or is not UTF-8: put it in a file, and have the shell agent run that")
	case alone:
		m.Text = "The message is in the attached file " + name + "."
	}
	return name, nil
}

// fits leaves room for the header and the attachments, which a message gets later.
func fits(m *contracts.Send) bool {
	const room = 32 << 10
	body, err := contracts.MessagePack.Marshal(m)
	return err == nil && len(body) <= contracts.MaxBody-room
}
