// Package toolserver gives each environment an MCP server with ask_person, the
// tools for delegation, and its thread's own tools.
//
// Every ACP agent can start an MCP server as a child process. That child is a
// bridge (bridge.go) to a loopback port of the node. It presents a token that was
// made for its environment alone, and that says whose tools it gets.
package toolserver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// Server serves all of a node's environments.
type Server struct {
	listener net.Listener
	program  string
	conns    sync.WaitGroup

	mu       sync.Mutex
	sessions map[string]session
}

type session struct {
	ctx   context.Context
	tools *mcp.Server
}

// Listen starts a server. Close it once every context given to Open has ended.
func Listen(ctx context.Context) (*Server, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("listen for the agents' MCP connections: %w", err)
	}
	s := &Server{listener: listener, program: program, sessions: map[string]session{}}
	s.conns.Go(s.accept)
	return s, nil
}

// Close stops the server.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.conns.Wait()
}

// Open offers the tools until ctx ends, and says how an agent reaches them.
func (s *Server) Open(ctx context.Context, tools []contracts.Tool, backend Backend) (agents.ToolServer, error) {
	tools = slices.Concat([]contracts.Tool{askPerson}, taskTools(backend.Agents), tools)
	server, err := newServer(tools, backend)
	if err != nil {
		return agents.ToolServer{}, err
	}
	token := rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions[token] = session{ctx, server}
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sessions, token)
	})
	reach := agents.ToolServer{
		Name: name, Command: s.program, Args: []string{bridgeArgument, s.listener.Addr().String()},
		SecretName: tokenVariable, Secret: token,
	}
	for _, tool := range tools {
		reach.Tools = append(reach.Tools, tool.Name)
	}
	return reach, nil
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			<-time.After(100 * time.Millisecond) // Out of descriptors, for now.
			continue
		}
		s.conns.Go(func() { s.serve(conn) })
	}
}

func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	token := make([]byte, len(rand.Text()))
	_ = conn.SetReadDeadline(time.Now().Add(5 * time.Second))
	if _, err := io.ReadFull(conn, token); err != nil {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})

	s.mu.Lock()
	session, known := s.sessions[string(token)]
	s.mu.Unlock()
	if known {
		defer context.AfterFunc(session.ctx, func() { _ = conn.Close() })()
		// How the agent's side ended is of no interest.
		_ = session.tools.Run(session.ctx, &mcp.IOTransport{Reader: conn, Writer: conn})
	}
}
