"""An environment for verifiers 0.4 with an untrained seat, and a seat that runs several times for two turns."""

import verifiers.v1 as vf

__all__ = ["AuctionEnv", "AuctionTaskset"]


class AuctionConfig(vf.EnvConfig):
    seller: vf.AgentConfig = vf.AgentConfig(harness={"id": "null"})
    bidder: vf.AgentConfig = vf.AgentConfig(harness={"id": "null"}, sampling={"temperature": 0.7})
    bidders: int = 2


class AuctionEnv(vf.Env[AuctionConfig]):
    async def setup(self, agents):
        agents.seller.trainable = False

    async def run(self, task, agents):
        offer = (await agents.seller.run(task)).last_reply
        for number in range(self.config.bidders):
            async with agents.bidder.interaction(task.with_data(prompt=None)) as bidder:
                await bidder.turn(f"You are bidder {number}. For sale: {offer}")
                bid = await bidder.turn("What is your last bid?")
            bidder.trace.record_reward("length", float(len(bid.last_reply)))


class AuctionTaskset(vf.Taskset[vf.Task]):
    def load(self):
        return [vf.Task(vf.TaskData(prompt="Offer something."))]
