package sandbox

import "errors"

// Raise fails, as every wall needs Linux.
func (Plan) Raise() error { return errors.New("it needs Linux") }
