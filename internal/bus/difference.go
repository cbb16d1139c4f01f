package bus

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

// Difference is a setting that is not as Belay would make it.
type Difference struct {
	Setting string `json:"setting"`
	Has     string `json:"has"`
	Wants   string `json:"wants"`
	Remedy  Remedy `json:"remedy"`
}

// Remedy is what to do about a difference.
type Remedy string

const (
	// Update is for a setting that the guarantees rest on, or for too few replicas.
	Update Remedy = "update"
	// Keep is for an operator's choice that does no harm.
	Keep Remedy = "keep"
	// Lift is for an operator's limit under which the server drops what Belay has accepted.
	Lift Remedy = "lift"
	// Recreate is for a setting that the server cannot change in place.
	Recreate Remedy = "recreate"
)

// compare returns has with the updates made, and every difference.
func compare(has, want jetstream.StreamConfig) (jetstream.StreamConfig, []Difference) {
	var found differences
	// Dead letters alone may be dropped.
	lossy := Lift
	if want.Name == contracts.StreamDead {
		lossy = Keep
	}
	perSubject := Lift
	switch {
	case want.MaxMsgsPerSubject == 1:
		perSubject = Update
	case want.MaxMsgsPerSubject > 1 && has.MaxMsgsPerSubject > 0, lossy == Keep:
		perSubject = Keep
	case want.MaxMsgsPerSubject > 1:
		perSubject = Update
	}
	replicas := Update
	if has.Replicas > want.Replicas {
		replicas = Keep
	}
	slices.Sort(has.Subjects)
	slices.Sort(want.Subjects)

	note(&found, "num_replicas", replicas, &has.Replicas, want.Replicas)
	note(&found, "storage", Recreate, &has.Storage, want.Storage)
	note(&found, "retention", Recreate, &has.Retention, want.Retention)
	note(&found, "sealed", Recreate, &has.Sealed, want.Sealed)
	note(&found, "deny_purge", Recreate, &has.DenyPurge, want.DenyPurge)
	note(&found, "subjects", Update, &has.Subjects, want.Subjects)
	note(&found, "subject_transform", Update, &has.SubjectTransform, want.SubjectTransform)
	note(&found, "republish", Update, &has.RePublish, want.RePublish)
	note(&found, "no_ack", Update, &has.NoAck, want.NoAck)
	note(&found, "discard", Update, &has.Discard, want.Discard)
	note(&found, "discard_new_per_subject", Update, &has.DiscardNewPerSubject, want.DiscardNewPerSubject)
	note(&found, "max_msgs_per_subject", perSubject, &has.MaxMsgsPerSubject, want.MaxMsgsPerSubject)
	note(&found, "max_age", lossy, &has.MaxAge, want.MaxAge)
	note(&found, "max_bytes", Keep, &has.MaxBytes, want.MaxBytes)
	note(&found, "max_msgs", Keep, &has.MaxMsgs, want.MaxMsgs)
	note(&found, "max_msg_size", Keep, &has.MaxMsgSize, want.MaxMsgSize)
	// The rest matter only where Belay asks for them.
	if want.Duplicates > 0 {
		note(&found, "duplicate_window", Update, &has.Duplicates, want.Duplicates)
	}
	if want.AllowRollup {
		note(&found, "allow_rollup_hdrs", Update, &has.AllowRollup, true)
	}
	if want.AllowMsgTTL {
		note(&found, "allow_msg_ttl", Update, &has.AllowMsgTTL, true)
		note(&found, "subject_delete_marker_ttl", Update, &has.SubjectDeleteMarkerTTL, want.SubjectDeleteMarkerTTL)
	}
	return has, found
}

type differences []Difference

// note records a setting if it differs, and changes it if that is the remedy.
func note[T any](found *differences, setting string, remedy Remedy, has *T, want T) {
	if spell(*has) == spell(want) {
		return
	}
	*found = append(*found, Difference{Setting: setting, Has: spell(*has), Wants: spell(want), Remedy: remedy})
	if remedy == Update {
		*has = want
	}
}

// spell gives a setting one text for each meaning. The server stores "no limit" as -1.
func spell(setting any) string {
	text := fmt.Sprint(setting)
	switch v := setting.(type) {
	case []string:
		return strings.Join(v, ",")
	case *jetstream.SubjectTransformConfig:
		if v != nil {
			return v.Source + " to " + v.Destination
		}
	case *jetstream.RePublish:
		if v != nil && v.HeadersOnly {
			return v.Source + " to " + v.Destination + ", headers only"
		} else if v != nil {
			return v.Source + " to " + v.Destination
		}
	case int32, int64, time.Duration:
		if text != "-1" && text != "0" && text != "0s" {
			return text
		}
	default:
		return text
	}
	return "none"
}
