package repeatable

import "github.com/belay-run/belay/e2e/internal/overlay"

// goEdits take chance out of a synctest bubble. With them, one processor and the
// collector off, a goroutine runs until it blocks, and every choice that the
// runtime makes follows from the choices before it.
var goEdits = []overlay.Edit{
	// A bubble has dice of its own, and numbers its goroutines.
	{In: "runtime/synctest.go", Old: "type synctestBubble struct {", New: "type synctestBubble struct {\n\tdice, born uint64"},
	{In: "runtime/runtime2.go", Old: "bubble *synctestBubble", New: "bubble  *synctestBubble\n\tnumber uint64"},
	{
		In: "runtime/proc.go", Old: "newg.bubble = callergp.bubble",
		New: "if newg.bubble = callergp.bubble; newg.bubble != nil {\nnewg.bubble.born++\nnewg.number = newg.bubble.born\n}",
	},
	{In: "runtime/proc.go", New: dice},

	// They choose among ready cases, due timers and runnable goroutines.
	{In: "runtime/select.go", Old: "cheaprandn(uint32(norder + 1))", New: "roll(gp.bubble) % uint32(norder+1)"},
	{In: "runtime/time.go", Old: "t.rand = cheaprand()", New: "t.rand = roll(getg().bubble)"},
	{In: "runtime/proc.go", Old: "if !haveSysmon && next {", New: "if next {"},
	{In: "runtime/proc.go", Old: "func runqget(pp *p) (gp *g, inheritTime bool) {", New: "func runqget(pp *p) (gp *g, inheritTime bool) {\n\tchooseNext(pp)"},

	// Real time preempts no one, and starves no one who waits for a mutex.
	{In: "runtime/proc.go", Old: "func retake(now int64) uint32 {", New: "func retake(now int64) uint32 {\n\tif now != 0 {\nreturn 0\n}"},
	{In: "runtime/sema.go", Old: "func internal_sync_nanotime() int64 {\n\treturn nanotime()", New: "func internal_sync_nanotime() int64 {\n\treturn 1"},

	// Virtual time passes for one who waits for a mutex. Its holder may be waiting for the network.
	{
		In: "runtime/runtime2.go", Old: "var isIdleInSynctest = [len(waitReasonStrings)]bool{",
		New: "var isIdleInSynctest = [len(waitReasonStrings)]bool{\nwaitReasonSyncMutexLock: true, waitReasonSyncRWMutexLock: true, waitReasonSyncRWMutexRLock: true,",
	},

	// No power is cut here, and a sync takes real time.
	{In: "os/file_posix.go", Old: "if e := f.pfd.Fsync(); e != nil {", New: "if e := error(nil); e != nil {"},

	// These only save time: stacks start as large as most become, and the next seed gets the last one's memory.
	{In: "runtime/stack.go", Old: "if debug.adaptivestackstart == 0 {", New: "if true {"},
	{In: "runtime/stack.go", Old: "var startingStackSize uint32 = fixedStack", New: "var startingStackSize uint32 = 16 << 10"},
	{In: "runtime/mgcscavenge.go", Old: "func (s *scavengerState) wake() {", New: "func (s *scavengerState) wake() {\n\tif true {\nreturn\n}"},

	// Maps keep their order from one process to the next.
	{In: "runtime/rand.go", Old: "globalRand.state.Init(*seed)\n\tclear(seed[:])\n\n\tif startupRand", New: "globalRand.state.Init([32]byte{})\n\n\tif startupRand"},
	{In: "runtime/rand.go", Old: "func rand() uint64 {", New: "func rand() uint64 {\n\tif getg().bubble != nil {\nreturn 0x9e3779b97f4a7c15\n}"},

	// A context's children are keyed by address, so they need an order of their own.
	{In: "context/context.go", Old: "import (", New: "import (\n\"cmp\"\n\"maps\"\n\"slices\""},
	{In: "context/context.go", Old: "children map[canceler]struct{}", New: "children map[canceler]uint64"},
	{In: "context/context.go", Old: "make(map[canceler]struct{})", New: "make(map[canceler]uint64)"},
	{In: "context/context.go", Old: "p.children[child] = struct{}{}", New: "p.children[child] = born.Add(1)"},
	{
		In: "context/context.go", Old: "for child := range c.children {",
		New: "for _, child := range slices.SortedFunc(maps.Keys(c.children), func(a, b canceler) int { return cmp.Compare(c.children[a], c.children[b]) }) {",
	},
	{In: "context/context.go", New: "\nvar born atomic.Uint64\n"},
}

const dice = `
func scramble(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func roll(b *synctestBubble) uint32 {
	if b == nil {
		return cheaprand()
	}
	b.dice += 0x9e3779b97f4a7c15
	return uint32(scramble(b.dice + uint64(b.now)))
}

// chooseNext moves one goroutine to the head of the queue. The choice ignores the
// order in which they became runnable, which may be that of their addresses.
func chooseNext(pp *p) {
	const size = uint32(len(pp.runq))
	var bubble *synctestBubble
	best, lowest := pp.runqhead, ^uint64(0)
	for i := pp.runqhead; i != pp.runqtail; i++ {
		gp := pp.runq[i%size].ptr()
		if gp.bubble == nil || gp == gp.bubble.root {
			best, bubble = i, nil
			break
		}
		if rank := scramble(gp.bubble.dice + uint64(gp.bubble.now) + scramble(gp.number)); rank <= lowest {
			best, lowest, bubble = i, rank, gp.bubble
		}
	}
	if bubble != nil {
		roll(bubble)
	}
	pp.runq[pp.runqhead%size], pp.runq[best%size] = pp.runq[best%size], pp.runq[pp.runqhead%size]
}
`
