package execution

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/admission"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/services/execution/internal/rpc"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

// The test is here because no other package sees the limits on an agent's frames.
func TestTheDocumentedLimitsAreTheRealOnes(t *testing.T) {
	text, err := os.ReadFile("../../docs/limits.md")
	require.NoError(t, err)
	table, _, _ := strings.Cut(string(text), "\n## ")
	documented := map[string][]int{}
	for _, row := range regexp.MustCompile(`(?m)^\| (.+?) \| (.+?) \|`).FindAllStringSubmatch(table, -1)[1:] {
		name, _, _ := strings.Cut(row[1], ":")
		documented[name] = figuresIn(t, row[2])
	}

	limits, node := config.Default().Limits, config.Default().Execution
	require.Equal(t, map[string][]int{
		"A project, thread, pool or agent name": {contracts.MaxName},
		"An id, actor, title, model or effort":  {contracts.MaxLabel},
		"The reason for a decision":             {contracts.MaxReason},
		"A command":                             {contracts.MaxBody},
		"Values and keys in a command, a query or a call of a thread's tool": {contracts.MaxValues},
		"Subschemas, which are a schema's objects and booleans":              {contracts.MaxSubschemas, contracts.MaxToolSubschemas},
		"Their patterns together, with repeats written out":                  {contracts.MaxPatterns},
		"Checking a value against a schema":                                  {contracts.MaxCheckSteps},
		"A search's text":                                                    {contracts.MaxSearch},
		"Values in a call's input or output":                                 {rpc.MaxValues},
		"Nesting of a value":                                                 {contracts.MaxDepth},
		"A thread's queue":                                                   {contracts.MaxQueue, contracts.MaxQueueBytes},
		"Attachments to a message":                                           {contracts.MaxAttachments, contracts.MaxAttachment},
		"A thread's tools":                                                   {contracts.MaxTools, contracts.MaxToolBytes},
		"A thread's schedules":                                               {contracts.MaxSchedules, contracts.MaxScheduleText},
		"A thread's rewinds":                                                 {contracts.MaxRewinds},
		"Stops that wait for one teardown":                                   {contracts.MaxOpenStops},
		"Undecided commands of one verb and thread":                          {bus.Backlog, api.VerbBytes},
		"Events or rows in one answer":                                       {contracts.MaxPage, contracts.MaxPageBytes},
		"A family's children, native and ended ones included":                {contracts.MaxChildren},
		"Messages from parents that wait in a family":                        {contracts.MaxChildren},
		"A task's result":                                                    {contracts.MaxResult},
		"A task's diff":                                                      {contracts.MaxResult, contracts.MaxAttachment},
		"A repository's URL, a ref":                                          {contracts.MaxPath, contracts.MaxLabel},
		"`execution.max_checkpoint`":                                         {int(node.MaxCheckpoint)},
		"The time for a checkpoint":                                          {int(checkpointTime.Minutes())},
		"`execution.checkout_timeout`":                                       {int(node.CheckoutTimeout.Minutes())},
		"Reading a `{dir}` folder for the first time":                        {int(workspace.BaselineTimeout.Seconds())},
		"Open calls in a run":                                                {contracts.MaxOpenCalls},
		"Open requests in a family":                                          {contracts.MaxOpenRequests},
		"An action or an output in the journal":                              {contracts.MaxInline},
		"A string from an agent":                                             {rpc.MaxString},
		"A message from an agent":                                            {rpc.MaxFrame, rpc.MaxFrameValues},
		"The families that a replica of dispatch caches":                     {journal.CachedFamilies, journal.CachedBytes},
		"`limits.depth`":                                                     {limits.Depth},
		"`limits.tasks`":                                                     {limits.Tasks},
		"`limits.wakeups`":                                                   {limits.Wakeups},
		"`limits.output`":                                                    {int(limits.Output)},
		"`limits.tokens`, `limits.cost`":                                     {limits.Tokens + int(limits.Cost)},
		"`limits.run_time`":                                                  {int(limits.RunTime)},
		"`limits.silence`":                                                   {int(limits.Silence)},
		"The store, for new work":                                            {bus.WorkMark},
		"The store, for agents' output":                                      {bus.ReserveMark},
	}, documented)
}

func TestTheDocumentedLimitsOnHTTPClientsAreTheRealOnes(t *testing.T) {
	text, err := os.ReadFile("../../docs/limits.md")
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(text), "\n## HTTP clients")
	section, _, _ = strings.Cut(section, "\n## ")
	var numbers []int
	for _, row := range regexp.MustCompile(`(?m)^\| .+? \| (.+?) \|`).FindAllStringSubmatch(section, -1) {
		numbers = append(numbers, figuresIn(t, row[1])...)
	}
	require.Equal(t, []int{admission.Streams, admission.LivePages, admission.Reads, admission.Downloads, admission.Diffs, admission.Commands, admission.Commands, admission.UploadBytes}, numbers)
	require.Equal(t, []int{
		admission.Piece, int(admission.PieceWithin.Seconds()), int(admission.StalledAfter.Seconds()), int(admission.Patience.Seconds()), int(admission.DiffPatience.Seconds()),
		admission.Queue, http.StatusServiceUnavailable, admission.Backlog, int(admission.IdleWithin.Minutes()), admission.Unadmitted,
	}, figuresIn(t, section[strings.LastIndex(section, "|"):]))
}

func figuresIn(t *testing.T, cell string) (figures []int) {
	t.Helper()
	cell = strings.NewReplacer(",", "", "none", "0").Replace(cell)
	for _, found := range regexp.MustCompile(`(\d+)(?: ([KM])iB)?`).FindAllStringSubmatch(cell, -1) {
		var n int
		_, err := fmt.Sscan(found[1], &n)
		require.NoError(t, err)
		figures = append(figures, n<<map[string]int{"K": 10, "M": 20}[found[2]])
	}
	return figures
}
