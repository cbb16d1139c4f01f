package projection

import (
	"context"
	"database/sql"
	"time"

	"github.com/belay-run/belay/internal/monitor"
)

var (
	lagGauge = monitor.Gauge{Name: "belay_projection_lag_commits", Help: "How far this replica is behind the journals."}

	// These are about the whole deployment, so every replica gives the same.
	threadsGauge     = monitor.Gauge{Name: "belay_threads", Help: "Root threads.", Label: "status"}
	quarantinesGauge = monitor.Gauge{Name: "belay_quarantines", Help: "Quarantined threads, children too."}
	requestsGauge    = monitor.Gauge{Name: "belay_open_requests", Help: "Requests that wait for an answer."}
	requestAgeGauge  = monitor.Gauge{Name: "belay_open_request_oldest_seconds", Help: "How long the oldest open request has waited."}
)

func (s *source) readGauges(ctx context.Context, set monitor.Set) error {
	s.reading.RLock()
	defer s.reading.RUnlock()
	r := s.replica.Load()
	if r == nil || !r.bus.Conn.IsConnected() {
		return nil
	}
	head, err := r.head(ctx)
	if err != nil {
		return err
	}
	// Rows that are behind would show quarantines and requests that are long gone.
	brief, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if r.catchUp(brief) == nil {
		set(lagGauge, 0)
		return r.store.readGauges(ctx, set)
	}
	set(lagGauge, float64(head.sequence-min(r.applied.Load().sequence, head.sequence)))
	return nil
}

func (s store) readGauges(ctx context.Context, set monitor.Set) error {
	var quarantines, requests float64
	var raisedAt sql.NullInt64
	err := s.db.QueryRowContext(ctx, `SELECT (SELECT total(quarantines) FROM families WHERE quarantines > 0), count(*), min(raised_at) FROM requests`).
		Scan(&quarantines, &requests, &raisedAt)
	if err != nil {
		return err
	}
	var oldest time.Time
	if raisedAt.Valid {
		oldest = time.Unix(0, raisedAt.Int64)
	}
	set(quarantinesGauge, quarantines)
	set(requestsGauge, requests)
	set(requestAgeGauge, monitor.Age(oldest))

	threads, err := s.countThreads(ctx)
	if err != nil {
		return err
	}
	for _, status := range statuses {
		set(threadsGauge, threads[status], status)
	}
	return nil
}

func (s store) countThreads(ctx context.Context) (map[string]float64, error) {
	// By project too, as that is the order of the index.
	rows, err := s.db.QueryContext(ctx, `SELECT status, count(*) FROM families GROUP BY project, status`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	threads := map[string]float64{}
	for rows.Next() {
		var status string
		var n float64
		if err := rows.Scan(&status, &n); err != nil {
			return nil, err
		}
		threads[status] += n
	}
	return threads, rows.Err()
}
