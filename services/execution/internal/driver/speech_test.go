package driver

import "testing"

func TestMessagesAreToldApartByTheirIDs(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.say("main", "I ran the ", `"messageId":"a"`)
		p.notify("main", thoughtChunk, `"messageId":"t","content":{"type":"text","text":"hm"}`)
		p.say("main", "tests.", `"messageId":"a"`)
		p.say("main", "## Result", `"messageId":"b"`)
		p.notify("main", textChunk, `"messageId":"b","content":{"type":"audio","data":"","mimeType":"audio/wav"}`)
		p.expect("turn says I ran the ", "turn thinks hm", "turn says tests.", "turn says next ## Result", "turn says [audio]")
	})
}

func TestARetryTakesBackTheBrokenAttempt(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.say("main", "The ans")
		p.notify("main", thoughtChunk, `"_meta":{"retry":true},"content":{"type":"text","text":"retrying"}`)
		p.say("main", "The answer", `"_meta":{"retry":true,"reset":true}`)
		p.expect("turn says The ans", "turn says instead ", "turn thinks retrying", "turn says instead The answer")

		p.denyCall("rm", "no")
		p.replyToPrompt()
		p.take(&p.lines)
		p.say("main", "Then not", `"_meta":{"retry":true,"reset":true}`)
		p.expect("turn says next Then not")
	})
}
