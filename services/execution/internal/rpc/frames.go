package rpc

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"unicode/utf8"
)

const (
	// MaxString is the size from which a string in a frame is cut.
	MaxString = 8 << 20
	// MaxFrame is the size from which a frame is dropped, cuts and all.
	MaxFrame = 32 << 20
	// MaxValues is the number of values from which a part of a frame is cut, such as a
	// call's input. Once decoded, a tiny value takes fifty times its size.
	MaxValues = 100_000
	// MaxFrameValues is the number of values from which a frame is dropped.
	MaxFrameValues = 5 * MaxValues
	// partDepth is where such parts begin, as params.update.rawInput does.
	partDepth = 4
	// CutMark ends a string that was cut.
	CutMark = "… [cut by Belay]"
)

// frame is one line of the agent's output.
type frame struct {
	text []byte
	// cut is set if strings or parts were shortened, and dropped if that was not enough.
	cut, dropped bool
}

// readFrame reads a line of any length in bounded memory. It shortens long strings
// and crowded parts as they pass, so that a huge output still arrives as valid JSON,
// with the id and the status that follow it.
func readFrame(r *bufio.Reader) (frame, error) {
	var c cutter
	for {
		chunk, err := r.ReadSlice('\n')
		if err == nil && c.text == nil && !c.dropped && len(chunk) < MaxValues {
			return frame{text: bytes.Clone(chunk)}, nil // Nothing in it can be too long.
		}
		c.write(chunk)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case errors.Is(err, io.EOF) && len(c.text) > 0:
			return c.frame, nil
		default:
			return c.frame, err
		}
	}
}

// cutter follows just enough of JSON to know where a string or a part may be cut.
type cutter struct {
	frame
	inString bool
	length   int
	skipping bool
	// escape counts the bytes left of an escape sequence, or is -1 after its backslash.
	escape int

	depth, values, partValues int
	// omitting is the depth of the brackets that are still to be closed in a part that was cut, or 0.
	omitting int
}

func (c *cutter) write(chunk []byte) {
	for _, b := range chunk {
		if c.dropped {
			return
		}
		keep := c.omitting == 0
		if c.inString {
			c.stringByte(b)
		} else {
			keep = c.structureByte(b)
		}
		if keep && !c.skipping {
			c.text = append(c.text, b)
		}
		if len(c.text) > MaxFrame || c.values > MaxFrameValues {
			c.text, c.dropped = nil, true
		}
	}
}

// structureByte cuts a part at a comma, and keeps only the brackets that close it.
func (c *cutter) structureByte(b byte) (keep bool) {
	switch b {
	case '"':
		c.inString, c.length = true, 0
	case '[', '{':
		c.depth++
		if c.depth == partDepth {
			c.partValues = 0
		}
		c.count()
	case ',':
		c.count()
		if c.omitting == 0 && c.depth >= partDepth && c.partValues > MaxValues {
			c.omitting, c.cut = c.depth, true
		}
	case ']', '}':
		c.depth--
		if c.depth < c.omitting {
			c.omitting--
			if c.omitting < partDepth {
				c.omitting = 0
			}
			return true
		}
	}
	return c.omitting == 0
}

func (c *cutter) count() {
	if c.omitting == 0 {
		c.values, c.partValues = c.values+1, c.partValues+1
	}
}

func (c *cutter) stringByte(b byte) {
	c.length++
	if c.length > MaxString && c.omitting == 0 && !c.skipping && c.escape == 0 && b != '"' && utf8.RuneStart(b) {
		c.text, c.skipping, c.cut = append(c.text, CutMark...), true, true
	}
	switch {
	case c.escape < 0 && b == 'u':
		c.escape = 4
	case c.escape < 0:
		c.escape = 0
	case c.escape > 0:
		c.escape--
	case b == '\\':
		c.escape = -1
	case b == '"':
		c.inString, c.skipping = false, false
	}
}
