package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

// wordFlag adds a flag that takes one of some words, in any case.
func wordFlag[T ~string](cmd *cobra.Command, to *T, name, help string, words ...T) {
	cmd.Flags().Var(wordValue[T]{to, words}, name, help)
	completeFlag(cmd, name, oneOf(words...))
}

type wordValue[T ~string] struct {
	to    *T
	words []T
}

func (w wordValue[T]) String() string { return string(*w.to) }

func (wordValue[T]) Type() string { return "word" }

func (w wordValue[T]) Set(typed string) error {
	if *w.to = T(strings.ToLower(strings.TrimSpace(typed))); !slices.Contains(w.words, *w.to) {
		return fmt.Errorf("give one of %v", w.words)
	}
	return nil
}

// planFlag adds --plan, which says nothing unless it is given.
func planFlag(cmd *cobra.Command, to **bool) {
	cmd.Flags().BoolFunc("plan", "have the agent plan and change nothing, until you approve its plan or give --plan=false", func(typed string) error {
		on, err := strconv.ParseBool(typed)
		if err != nil {
			return usage("give true or false")
		}
		*to = &on
		return nil
	})
}
