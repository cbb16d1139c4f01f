package chromium

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/cdp"
	"github.com/go-rod/rod/lib/proto"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/harness"
)

//go:embed eyes.js
var eyes string

// Person has one tab, and cookies and storage of their own.
type Person struct {
	tb   testing.TB
	page *rod.Page
	// part is the label of what they read, and beside is text near what they use.
	part, beside string
}

// Person opens an empty tab until the test ends.
func (b *Browser) Person(tb testing.TB) Person {
	tb.Helper()
	b.Need(tb)
	private, err := b.rod.Incognito()
	require.NoError(tb, err)
	page, err := private.Page(proto.TargetCreateTarget{})
	require.NoError(tb, err)
	_, err = page.EvalOnNewDocument(eyes)
	require.NoError(tb, err)
	p := Person{tb: tb, page: page}
	p.Resize(1280, 800)

	watched, stop := page.WithCancel()
	watch, done := watched.EachEvent(p.onException, p.onConsole, p.onDialog), make(chan struct{})
	go func() {
		defer close(done)
		watch()
	}()
	tb.Cleanup(func() {
		// The reply comes after all that the page has reported so far.
		if text, err := p.evaluate("document.body.innerText"); err == nil && tb.Failed() {
			tb.Logf("--- a page showed\n%.3000s", text)
		}
		stop()
		<-done
		require.NoError(tb, private.Close())
	})
	return p
}

func (p Person) onException(e *proto.RuntimeExceptionThrown) {
	p.tb.Errorf("a script failed: %v", &rod.EvalError{RuntimeExceptionDetails: e.ExceptionDetails})
}

func (p Person) onConsole(e *proto.RuntimeConsoleAPICalled) {
	if e.Type == proto.RuntimeConsoleAPICalledTypeError {
		p.tb.Errorf("the page reported an error: %s", e.Args[0].Value)
	}
}

func (p Person) onDialog(e *proto.PageJavascriptDialogOpening) {
	p.tb.Errorf("the page opened a dialog: %s", e.Message)
	_ = proto.PageHandleJavaScriptDialog{}.Call(p.page) // The test has failed already.
}

func (p Person) evaluate(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	for {
		reply, err := proto.RuntimeEvaluate{Expression: script, AwaitPromise: true, ReturnByValue: true}.Call(p.page.Context(ctx))
		if gone, ok := errors.AsType[*cdp.Error](err); ok && gone.Code == navigated && ctx.Err() == nil {
			continue
		} else if err != nil {
			return "", err
		} else if reply.ExceptionDetails != nil {
			return "", &rod.EvalError{RuntimeExceptionDetails: reply.ExceptionDetails}
		}
		return reply.Result.Value.Str(), nil
	}
}

// navigated is the code for a script whose page made way for another.
const navigated = -32000

// until runs a function's body after each change of the page, until it returns
// something. It has the variables it, part and beside.
func (p Person) until(what, it, body string) string {
	p.tb.Helper()
	variables, _ := json.Marshal([]string{it, p.part, p.beside}) // They are strings.
	seen, err := p.evaluate(fmt.Sprintf("eyes.until(() => { const [it, part, beside] = %s; %s })", variables, body))
	require.NoError(p.tb, err, "waiting for %s %q", what, it)
	return seen
}

// Open goes to an address.
func (p Person) Open(address string) {
	p.tb.Helper()
	p.leave(func() error { return p.page.Navigate(address) })
}

// Reload loads the page again.
func (p Person) Reload() {
	p.tb.Helper()
	p.leave(func() error { return proto.PageReload{}.Call(p.page) })
}

func (p Person) leave(navigate func() error) {
	p.tb.Helper()
	_, err := p.evaluate("globalThis.left = true")
	require.NoError(p.tb, err)
	require.NoError(p.tb, navigate())
	_, err = p.evaluate(`globalThis.left ? new Promise(() => {}) : eyes.until(() => "")`)
	require.NoError(p.tb, err)
}

// In reads only the part of the page that has a label.
func (p Person) In(label string) Person {
	p.part = label
	return p
}

// Beside uses, of the controls with one name, that which is closest to some text.
func (p Person) Beside(text string) Person {
	p.beside = text
	return p
}

// See waits for some text, and returns all that is visible then. Any run of white space counts as one space.
func (p Person) See(text string) string {
	p.tb.Helper()
	return p.until("the text", text, "const all = eyes.text(part); if (all.includes(it)) return all")
}

// SeeInOrder waits until the lines are there, one after the other.
func (p Person) SeeInOrder(lines ...string) {
	p.tb.Helper()
	list, _ := json.Marshal(lines) // They are strings.
	p.until("the order", string(list), `const places = JSON.parse(it).map((line) => eyes.text(part).indexOf(line));
		if (places.every((place, n) => place > (places[n - 1] ?? -1))) return ""`)
}

// SeeNo waits until some text is gone.
func (p Person) SeeNo(text string) {
	p.tb.Helper()
	p.until("the end of the text", text, `if (!eyes.text(part).includes(it)) return ""`)
}

// Controls returns the names of the links, buttons and fields that are visible now.
func (p Person) Controls() (names []string) {
	p.tb.Helper()
	require.NoError(p.tb, json.Unmarshal([]byte(p.until("the controls", "", "return JSON.stringify(eyes.controls().map(eyes.name))")), &names))
	return names
}

// Drawings returns, for each drawing that is there now, the tooltips of its shapes.
func (p Person) Drawings() (tooltips []string) {
	p.tb.Helper()
	const read = `return JSON.stringify([...document.querySelectorAll("svg")].map((drawing) =>
		[...drawing.querySelectorAll("title")].map((title) => title.textContent).join(", ")))`
	require.NoError(p.tb, json.Unmarshal([]byte(p.until("the drawings", "", read)), &tooltips))
	return tooltips
}

// Press clicks a control, once it is enabled and nothing covers it. Aim and click
// are one step, because a live page can move between two.
func (p Person) Press(name string) {
	p.tb.Helper()
	p.until("the control", name, `const c = eyes.control(it, beside); if (c) { c.focus(); c.click(); return "" }`)
}

// Fill types over what is in a field.
func (p Person) Fill(name, text string) {
	p.tb.Helper()
	p.until("the field", name, `const c = eyes.control(it, beside); if (c) { c.focus(); c.select(); return "" }`)
	require.NoError(p.tb, p.page.InsertText(text))
}

// Choose picks an option of a list.
func (p Person) Choose(name, option string) {
	p.tb.Helper()
	p.Beside(option).until("the list", name, `const c = eyes.control(it, beside); if (!c) return;
		c.selectedIndex = [...c.options].findIndex((option) => option.text === beside);
		for (const type of ["input", "change"]) c.dispatchEvent(new Event(type, { bubbles: true }));
		return ""`)
}

// Value returns what is in a field, once its form is not being sent.
func (p Person) Value(name string) string {
	p.tb.Helper()
	return p.until("the field", name, "return eyes.control(it, beside)?.value")
}

// Suggestions returns what a field offers to be filled with.
func (p Person) Suggestions(name string) (values []string) {
	p.tb.Helper()
	const read = `const c = eyes.control(it, beside); if (c) return JSON.stringify([...(c.list?.options ?? [])].map((option) => option.value))`
	require.NoError(p.tb, json.Unmarshal([]byte(p.until("the field", name, read)), &values))
	return values
}

// Resize sets the size of the window.
func (p Person) Resize(width, height int) {
	p.tb.Helper()
	require.NoError(p.tb, p.page.SetViewport(&proto.EmulationSetDeviceMetricsOverride{Width: width, Height: height, DeviceScaleFactor: 1}))
}

// Screenshot returns a PNG of the whole page, in the colour scheme light or dark.
func (p Person) Screenshot(scheme string) []byte {
	p.tb.Helper()
	media := proto.EmulationSetEmulatedMedia{Features: []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
	require.NoError(p.tb, media.Call(p.page))
	picture, err := p.page.Screenshot(true, nil)
	require.NoError(p.tb, err)
	return picture
}
