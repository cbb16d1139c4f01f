package contracts

import (
	"cmp"
	"fmt"
)

// Receipt is the answer to a command. A command's id always gets the same one, so give a
// refused command a new id to try it again. A query that fails is answered with a refusal too,
// which has the header `Nats-Service-Error-Code`.
type Receipt struct {
	ID     string        `json:"id"`
	Status ReceiptStatus `json:"status"`
	// Seq is the family's last event once the command was decided. If it is 0, nothing was recorded:
	// keep the id, so that no copy that is still on its way can count twice.
	Seq     uint64 `json:"seq"`
	Message string `json:"message,omitempty"`
	Run     string `json:"run,omitempty"`
	// Code and Detail are set for a refusal.
	Code   Code   `json:"code,omitempty"`
	Detail string `json:"detail,omitempty"`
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
	// CodeInvalid is a command that is wrong.
	CodeInvalid Code = "invalid"
	// CodeTooLarge is a command that is past a limit.
	CodeTooLarge Code = "too_large"
	// CodeNotFound says that there is no such thread, child, message, run, request, schedule or attachment.
	CodeNotFound Code = "not_found"
	// CodeIDConflict says that the id was used for another command.
	CodeIDConflict Code = "id_conflict"
	// CodeRunStopping says that the thread cannot be steered, as it is stopping.
	CodeRunStopping Code = "run_stopping"
	// CodeQuarantined says that the thread cannot be steered, as it is quarantined.
	CodeQuarantined Code = "quarantined"
	// CodeQueueFull says that the queue is at its limit.
	CodeQueueFull Code = "queue_full"
	// CodeAlreadySettled says that the request has its outcome. The detail says which, and from whom.
	CodeAlreadySettled Code = "already_settled"
	// CodeNotScreened says that the approval service has not seen the request yet.
	CodeNotScreened Code = "not_screened"
	// CodeUnsupported says that it cannot be done, in this release or to this thread or child.
	CodeUnsupported Code = "unsupported"
	// CodeBusy says that it may work later: the thread has work that rules it out, or Belay is short of room.
	CodeBusy Code = "busy"
	// CodeArchived says that the thread takes no work until VerbUnarchive.
	CodeArchived Code = "archived"
	// CodeUnsaved says that an archive would lose the work that the detail names. Mend the cause and
	// save, or discard that work.
	CodeUnsaved Code = "unsaved"
	// CodeDamaged says that a checkpoint which the command needs cannot be read back.
	CodeDamaged Code = "damaged"
	// CodeDeleted says that the thread is gone for good.
	CodeDeleted Code = "deleted"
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

// CommandRefused records a refusal. It changes nothing.
type CommandRefused struct {
	event
	ID     string `json:"id"`
	Verb   Verb   `json:"verb"`
	Code   Code   `json:"code"`
	Detail string `json:"detail"`
}
