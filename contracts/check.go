package contracts

import (
	"slices"
	"strings"
)

func (h *Header) checkHeader() *Refusal {
	if fold(&h.Child); strings.HasPrefix(h.ID, OwnPrefix) {
		return Refuse(CodeInvalid, "ids that start with %q are Belay's own: choose another", OwnPrefix)
	}
	return firstOf(
		checkLabel("id", h.ID),
		checkLabel("actor", h.Actor),
		checkLabel("child", h.Child),
		choose("origin", &h.Origin, OriginUser, OriginSystem, OriginAgent, OriginMCP, OriginSchedule),
	)
}

func (c *Send) check() *Refusal {
	if strings.TrimSpace(c.Text) == "" && len(c.Attachments) == 0 {
		return Refuse(CodeInvalid, `the message is empty: give it "text" or "attachments"`)
	}
	if len(c.Attachments) > MaxAttachments {
		return Refuse(CodeTooLarge, "the message has %d attachments: send at most %d", len(c.Attachments), MaxAttachments)
	}
	for _, a := range c.Attachments {
		if no := firstOf(required("object", a.Object), checkLabel("name", a.Name), checkLabel("media_type", a.MediaType)); no != nil {
			return Refuse(no.Code, "in an attachment, %s", no.Detail)
		}
	}
	return firstOf(
		choose("mode", &c.Mode, ModeAuto, ModeQueue, ModeSteer, ModeRestart),
		c.checkSetup(),
		checkTools(c.Tools),
	)
}

func (s *Setup) checkSetup() *Refusal {
	fold(&s.Effort)
	s.Model = strings.TrimSpace(s.Model)
	return firstOf(
		optionalName("agent", &s.Agent),
		optionalName("pool", &s.Pool),
		checkLabel("title", s.Title),
		checkLabel("model", s.Model),
		checkLabel("effort", s.Effort),
		s.Workspace.check(),
	)
}

func (c *Stop) check() *Refusal {
	fold(&c.Run)
	return checkLabel("run", c.Run)
}

func (c *Promote) check() *Refusal { return required("message", c.Message) }

func (c *Remove) check() *Refusal { return required("message", c.Message) }

func (c *Edit) check() *Refusal {
	if strings.TrimSpace(c.Text) == "" {
		return Refuse(CodeInvalid, `"text" is empty: give the new text, or remove the message`)
	}
	return required("message", c.Message)
}

func (c *Move) check() *Refusal {
	return firstOf(required("message", c.Message), checkLabel("before", c.Before))
}

func (c *Answer) check() *Refusal {
	fold(&c.Request)
	no := required("request", c.Request)
	switch {
	case c.Decision == "" && c.Value == "":
		return Refuse(CodeInvalid, `"decision" is missing: give allow or deny, or a "value" for a question or a tool`)
	case c.Value != "" && (c.Decision != "" || c.Remember != ""):
		return Refuse(CodeInvalid, `"value" goes with neither "decision" nor "remember": give one or the other`)
	case c.Actor == ByPolicy:
		return Refuse(CodeInvalid, "in the audit, the actor %q stands for a rule: give your own name", ByPolicy)
	case len(c.Reason) > MaxReason:
		return Refuse(CodeTooLarge, "reason has %d bytes: use at most %d", len(c.Reason), MaxReason)
	case len(c.Value) > MaxBody:
		return Refuse(CodeTooLarge, "value has %d bytes as JSON: use at most %d", len(c.Value), MaxBody)
	case c.Value != "":
		return no
	case c.Remember != "":
		no = firstOf(no, choose("remember", &c.Remember, ScopeThread, ScopeProject))
	}
	return firstOf(no, choose("decision", &c.Decision, Allow, Deny))
}

func (*Resume) check() *Refusal { return nil }

func (*Recover) check() *Refusal { return nil }

func required(field, value string) *Refusal {
	if value == "" {
		return Refuse(CodeInvalid, "%q is missing", field)
	}
	return checkLabel(field, value)
}

func optionalName(what string, name *string) *Refusal {
	if *name = strings.TrimSpace(*name); *name == "" {
		return nil
	}
	return CheckName(what, *name)
}

// choose accepts one of the choices in any case. The first is the default.
func choose[T ~string](field string, value *T, choices ...T) *Refusal {
	typed := *value
	if *value == "" {
		*value = choices[0]
	}
	if fold(value); !slices.Contains(choices, *value) {
		return Refuse(CodeInvalid, "%s is %q: use one of %s", field, typed, list(choices))
	}
	return nil
}

func fold[T ~string](value *T) { *value = T(strings.ToLower(strings.TrimSpace(string(*value)))) }

func list[T ~string](items []T) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = string(item)
	}
	return strings.Join(words, ", ")
}
