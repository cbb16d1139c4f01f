// Package fleet reads a list of nodes for the agents that they offer.
package fleet

import (
	"cmp"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
)

// Offer is an agent on a node.
type Offer struct {
	contracts.AgentInfo
	Node string `json:"node"`
	Pool string `json:"pool"`
}

// Offers lists the nodes' agents by name.
func Offers(nodes []client.Node) []Offer {
	all := []Offer{}
	for _, n := range nodes {
		for _, agent := range n.Agents {
			all = append(all, Offer{agent, n.Name, n.Pool})
		}
	}
	slices.SortStableFunc(all, func(a, b Offer) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Installed names the agents that one of the nodes can start.
func Installed(nodes ...client.Node) (names []string) {
	for _, o := range Offers(nodes) {
		if o.Problem == "" {
			names = append(names, o.Name)
		}
	}
	return slices.Compact(names)
}

// Find looks an agent up by name. It prefers the word of a node that can start it.
func Find(nodes []client.Node, name string) (agent contracts.AgentInfo, known bool) {
	agent.Name = name
	for _, o := range Offers(nodes) {
		if o.Name == name && (!known || o.Problem == "") {
			agent, known = o.AgentInfo, true
		}
	}
	return agent, known
}
