package contracts

import (
	"cmp"
	"fmt"
)

// Receipt is the answer to a command. A command's id always gets the same one.
type Receipt struct {
	ID     string        `json:"id"`
	Status ReceiptStatus `json:"status"`
	// Seq is the family's last event once the command was decided.
	Seq     uint64 `json:"seq"`
	Message string `json:"message,omitempty"`
	Run     string `json:"run,omitempty"`
	Code    Code   `json:"code,omitempty"`
	Detail  string `json:"detail,omitempty"`
}

// ReceiptStatus says whether a command took effect.
type ReceiptStatus string

// A refused command changes nothing.
const (
	Accepted ReceiptStatus = "accepted"
	Refused  ReceiptStatus = "refused"
)

// Err returns the *Refusal in a receipt, or nil if it has none.
func (r Receipt) Err() error {
	if r.Status != Refused {
		return nil
	}
	return &Refusal{Code: r.Code, Detail: r.Detail}
}

// Code is the reason for a refusal, for programs.
type Code string

// The codes.
const (
	CodeInvalid        Code = "invalid"
	CodeTooLarge       Code = "too_large"
	CodeNotFound       Code = "not_found"
	CodeIDConflict     Code = "id_conflict"
	CodeRunStopping    Code = "run_stopping"
	CodeQuarantined    Code = "quarantined"
	CodeQueueFull      Code = "queue_full"
	CodeAlreadySettled Code = "already_settled"
	CodeNotScreened    Code = "not_screened"
	CodeUnsupported    Code = "unsupported"
	CodeBusy           Code = "busy"
	CodeArchived       Code = "archived"
	CodeUnsaved        Code = "unsaved"
	CodeDamaged        Code = "damaged"
	CodeDeleted        Code = "deleted"
)

// Refusal is why a command or a query was turned down.
type Refusal struct {
	Code Code
	// Detail names the cause and the remedy, for people.
	Detail string
}

// Refuse makes a refusal. Details quote their input, so they are bounded here.
func Refuse(code Code, format string, args ...any) *Refusal {
	return &Refusal{Code: code, Detail: Abridge(fmt.Sprintf(format, args...), 2*MaxReason)}
}

func (r *Refusal) Error() string { return string(r.Code) + ": " + r.Detail }

// Receipt returns the refusal as the answer to the command id.
func (r *Refusal) Receipt(id string) Receipt {
	return Receipt{ID: id, Status: Refused, Code: r.Code, Detail: r.Detail}
}

func firstOf(refusals ...*Refusal) *Refusal { return cmp.Or(refusals...) }
