// Package auth writes the NATS accounts and users of a deployment, each with no more
// rights than its job needs.
//
// Permissions alone would not hold. The server does not check a message's reply
// subject against them, so whoever may store a message in an account can have the
// server's answer stored in any stream there, the journals included. Only dispatch,
// approval, projection and the admin therefore share the account with the streams.
// Each node, and each role of each project, has an account to itself that imports
// just the subjects which it may use. An answer can then reach nothing else.
//
// For the same reason none of those may create a stream or a consumer, which can
// deliver anywhere. Dispatch makes the ones that they need.
package auth
