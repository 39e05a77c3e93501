package node

import (
	"context"
	"fmt"

	"github.com/klamm-io/klamm/internal/server/controller"
)

// addFirstUsers comes before the node takes clients, so that those users can log in from the first connection.
func (n *Node) addFirstUsers(ctx context.Context) error {
	users, err := n.logins.FirstUsers()
	if len(users) > 0 {
		_, err = n.peers.AddFirstUsers(ctx, controller.FirstUsersRequest{Users: users})
	}
	if err != nil {
		return fmt.Errorf("add the users of sasl.scram.initial.users: %w", err)
	}
	return nil
}
